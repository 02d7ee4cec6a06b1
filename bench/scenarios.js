// Every scenario by name. `measure(system, options)` is called for each of its `systems`, and what
// it gives is stored as JSON. `options` has the cluster, the seconds per step, and any overrides.
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { Child, pgProgram, run, signToken, tempDir, user } from '../tests/support/index.js';
import { CROWDS } from './crowds.js';
import { growth } from './growth.js';
import * as measure from './measure.js';
import { neighbours } from './neighbours.js';
import { withDatabase, withSystem } from './systems.js';
import { HEADLINE, VARIANTS, bystanders, millionRows } from './workloads.js';

const { askTimed, climb, step, withAudience, withGenerator, withStage } = measure;

export const MODES = ['trigger', 'wal'];
const USERS = 1000;
const owner = HEADLINE.owner.define;

function ladder({ title, define, users = USERS, rates = [1000], peerRates }, systems) {
  return {
    title,
    systems,
    measure(system, options) {
      const tried = options.rates ?? (system === 'postgraphile' ? peerRates : rates);
      return withStage(options.cluster, system, define(options.users ?? users), (stage) =>
        climb(stage, tried, options.seconds),
      );
    },
  };
}

const NOTIFYING = `
  CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql
  AS $$ BEGIN PERFORM pg_notify('floor', NEW.id::text); RETURN NULL; END $$;
  CREATE TRIGGER announce AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION announce()`;

const light = ladder({ title: 'OWNER at light load', define: owner, rates: [50] });

function listenFloor({ cluster, rates = [50], seconds, users = USERS }) {
  const workload = { ...owner(users), setup: NOTIFYING };
  return withDatabase(cluster, workload, (db) =>
    withGenerator('live_load', async (load) => {
      await load.ask({
        database: db.url,
        write: workload.write,
        floorRead: 'SELECT to_json(items) FROM items WHERE id = $1',
        clients: [{ first: 0, stride: 1 }],
      });
      return climb({ db, server: {}, load }, rates, seconds);
    }),
  );
}

/** Slow enough that each write is a message, and a send(), of its own. */
function fanOut(system, { cluster, rates: [rate] = [25], seconds, users = USERS }) {
  return withStage(cluster, system, HEADLINE.broadcast.define(users), async (stage) => {
    const { steps } = await climb(stage, [rate], seconds);
    const [{ serverUs, writes, messages, bytes }] = steps;
    const order = { sockets: users, bytes: Math.round(bytes / messages), rate, seconds };
    const floor = await withGenerator('send_floor', (sender) => sender.ask(order));
    return { steps, messageUs: (serverUs * writes) / messages, floorUs: floor.cpuUsPerMessage };
  });
}

async function insertRates(db, workload, seconds) {
  const script = `${tempDir()}/insert.sql`;
  fs.writeFileSync(script, `\\set n random(1, 1000000)\n${workload.write.replaceAll('$1', ':n')}`);
  const rates = {};
  for (const writers of [1, 32]) {
    const options = ['-n', '-M', 'prepared', '-f', script, '-c', writers, '-T', Math.ceil(seconds)];
    const output = await run(pgProgram('pgbench'), [...options.map(String), db.url]);
    rates[writers] = Number(output.match(/^tps = ([\d.]+)/m)[1]);
  }
  return rates;
}

/** One subscriber keeps the rounds running. */
function capturedRates(db, system, workload, seconds) {
  return withSystem(db, system, workload, async (server) => {
    const subscription = await (await server.connect(user(1))).subscribe(workload.query(1));
    const rates = await insertRates(db, workload, seconds);
    await subscription.matches(workload.oracle(1));
    return rates;
  });
}

async function stoppedRates(db, system, workload, seconds) {
  await withSystem(db, system, workload, () => {});
  return insertRates(db, workload, seconds);
}

function medianRates(turns) {
  const median = (count) =>
    turns.map((rates) => rates[count]).sort((a, b) => a - b)[turns.length >> 1];
  return { 1: median(1), 32: median(32) };
}

/** They take turns, each on a new database, because the disk's speed drifts. */
async function writers(system, { cluster, seconds, smoke }) {
  const workload = owner(USERS);
  const [uncaptured, captured, stopped] = [[], [], []];
  const inNewDatabase = (work) => withDatabase(cluster, workload, work);
  for (let turn = 0; turn < (smoke ? 1 : 3); turn++) {
    uncaptured.push(await inNewDatabase((db) => insertRates(db, workload, seconds)));
    captured.push(await inNewDatabase((db) => capturedRates(db, system, workload, seconds)));
    stopped.push(await inNewDatabase((db) => stoppedRates(db, system, workload, seconds)));
  }
  return {
    uncaptured: medianRates(uncaptured),
    captured: medianRates(captured),
    stopped: medianRates(stopped),
  };
}

function hugeUpdate(system, { cluster, smoke, users = USERS }) {
  return withStage(cluster, system, millionRows(users, smoke ? 20_000 : 1e6), async (stage) => {
    let update;
    const others = await withAudience(stage.db, stage.server, bystanders, async (beside) => {
      const updating = step(stage, { rate: 1, seconds: 1, graceSeconds: 100, fromCommit: true });
      const steps = [];
      const ended = (outcome) => (update = outcome);
      updating.then(ended, ended);
      while (!update) steps.push(await step(beside, { rate: 50, seconds: 2 }));
      await updating;
      return { slowestMs: Math.max(...steps.map(({ latency }) => latency.maxMs ?? Infinity)) };
    });
    return { reflectedMs: update.latency.maxMs, others };
  });
}

function restRequest(method, n, body = '') {
  const query = method === 'GET' ? '?order=id.desc&limit=50' : '';
  const head = [
    `${method} /rest/v1/items${query} HTTP/1.1`,
    'Host: 127.0.0.1',
    `Authorization: Bearer ${signToken(user(n))}`,
    ...(body ? ['Content-Type: application/json', `Content-Length: ${body.length}`] : []),
  ];
  return `${head.join('\r\n')}\r\n\r\n${body}`;
}

function rest(system, { cluster, seconds, users = USERS }) {
  const kinds = {
    'Read the newest 50 rows': (n) => restRequest('GET', n),
    'Insert one row': (n) =>
      restRequest('POST', n, JSON.stringify({ owner_id: user(n).sub, room_id: 0 })),
  };
  return withStage(cluster, system, owner(users), (stage) =>
    withGenerator('rest_load', async (load) => {
      const requests = {};
      for (const [kind, request] of Object.entries(kinds)) {
        const texts = Array.from({ length: users }, (_, n) => request(n));
        const order = { port: stage.server.port, connections: 16, seconds, requests: texts };
        requests[kind] = await askTimed({ ...stage, load }, order, ({ latency }) => latency.count);
      }
      return { requests };
    }),
  );
}

function startUp(system, { cluster }) {
  const workload = VARIANTS.tables.define(1);
  return withDatabase(cluster, workload, async (db) => {
    const start = () => withSystem(db, system, workload, (server) => server.startMs);
    return { firstMs: await start(), againMs: await start() };
  });
}

async function feed(system, { smoke }) {
  const script = fileURLToPath(new URL('feed.js', import.meta.url));
  const env = { ...process.env, ...(smoke && { BENCH_SMOKE: '1' }) };
  const child = new Child(process.execPath, [script], { env, lastSignal: 'SIGTERM' });
  const { code, stdout, stderr } = await child.wait(180_000);
  if (code !== 0) throw new Error(stderr);
  return { table: stdout.trim() };
}

const ladders = (workloads, systems) =>
  Object.fromEntries(Object.entries(workloads).map(([name, it]) => [name, ladder(it, systems)]));

export const SCENARIOS = {
  ...ladders(HEADLINE, [...MODES, 'postgraphile']),
  'few-users': ladder({ title: 'OWNER, 100 users', define: owner, users: 100 }, MODES),
  'many-users': ladder({ title: 'OWNER, 10,000 users', define: owner, users: 10_000 }, MODES),
  light: {
    title: light.title,
    systems: [...MODES, 'floor'],
    measure: (system, options) =>
      system === 'floor' ? listenFloor(options) : light.measure(system, options),
  },
  'fan-out': { title: 'BROADCAST, one message per write', systems: ['trigger'], measure: fanOut },
  ...ladders(VARIANTS, ['trigger']),
  writers: { title: 'What capture costs 1 and 32 writers', systems: MODES, measure: writers },
  million: { title: 'A million-row UPDATE', systems: MODES, measure: hugeUpdate },
  rest: { title: 'REST reads and writes', systems: ['trigger'], measure: rest },
  'start-up': { title: 'Start-up with 200 tables', systems: MODES, measure: startUp },
  neighbours: { title: 'Beside a badly behaved client', systems: ['trigger'], measure: neighbours },
  ...CROWDS,
  growth: { title: 'Jobs at ten times their usual size', systems: ['trigger'], measure: growth },
  feed: { title: 'The change feed', systems: ['feed'], measure: feed },
};
