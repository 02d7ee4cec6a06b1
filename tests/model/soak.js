// Runs the model beside a crowd that comes and goes, and reports the server's memory and
// descriptors over time. Fails if they still grow in the second half. See scripts/soak.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { MODES, signToken, startCluster, startServer, until, user } from '../support/index.js';
import { Model, POSTGRES_SETTINGS, SERVER_SETTINGS, createApplication, together } from './model.js';
import { randomQuery } from './queries.js';
import { Random } from './random.js';

const SAMPLES = 20;
const CROWD = 20;
const SLACK = { kilobytes: 2048, descriptors: 10 };

const sampleMs = (Number(process.argv[2]) * 60_000) / SAMPLES;

function usageOf({ pid }) {
  const status = fs.readFileSync(`/proc/${pid}/status`, 'utf8');
  const kilobytes = Number(status.match(/^VmRSS:\s*(\d+)/m)[1]);
  return { kilobytes, descriptors: fs.readdirSync(`/proc/${pid}/fd`).length };
}

/** Someone never seen before subscribes, and leaves with or without waiting for the rows. */
async function visit(server, random) {
  const claims = { ...user(random.between(1, 4)), org: 'red', session: random.fraction() };
  const queries = random.several(1, 3, () => randomQuery(random).text);
  const patient = random.chance(0.5);
  const client = await server.connect(claims);
  for (const query of queries) client.start(query);
  if (patient) await client.sync();
  client.close();
}

async function soak(mode) {
  const random = new Random(process.env.ROWCAST_SEED || mode);
  const application = await createApplication(random, await startCluster(POSTGRES_SETTINGS));
  const server = await startServer(application.db, { ...SERVER_SETTINGS, REALTIME_CDC: mode });
  const model = new Model(random, application, [{ server, sign: signToken }]);
  const samples = [];
  let visits = 0;

  await model.explaining(async () => {
    await model.connect();
    while (samples.length < SAMPLES) {
      for (const end = Date.now() + sampleMs; Date.now() < end; visits += CROWD) {
        const crowd = random.several(CROWD, CROWD, () => visit(server, random));
        await together([model.episode({ migrate: random.chance(0.02) }), ...crowd]);
      }
      const viewers = model.viewers.length;
      // A connection that HTTP keeps alive may count too.
      await until(
        async () => (await server.metrics()).connections <= viewers + 2,
        'the crowd to go',
      );
      const { kilobytes, descriptors } = usageOf(server);
      samples.push({ kilobytes, descriptors });
      console.log(
        `${mode} ${samples.length}/${SAMPLES}: ${visits} visits, ${kilobytes} KB, ${descriptors} descriptors`,
      );
    }
  });
  await server.stop();

  for (const [what, slack] of Object.entries(SLACK)) {
    const peak = (some) => Math.max(...some.map((sample) => sample[what]));
    const [early, late] = [peak(samples.slice(0, SAMPLES / 2)), peak(samples)];
    assert.ok(late <= early + slack, `${mode}: ${what} grew from ${early} to ${late}`);
  }
  console.log(`${mode}: memory and descriptors are flat`);
}

await together(MODES.map(soak));
