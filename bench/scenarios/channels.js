// Broadcast and presence. Fan-out is measured beside Bun's publish, where Bun is installed.
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import * as support from '../../tests/support/index.js';
import { join, startNats } from '../../tests/support/rooms.js';
import { askTimed, climb, stopwatch, withGenerator, withStage } from '../measure.js';
import { pgbenchRate } from '../pgbench.js';
import { HEADLINE } from '../workloads.js';

const { Child, createDatabase, freePort, signToken, startServer, until, user } = support;

const BUN = process.env.ROWCAST_BUN || `${support.ROOT}/.cache/bun/bin/bun`;

const SCHEMA = `
  CREATE TABLE members (who uuid, room text, PRIMARY KEY (who, room));
  CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
  GRANT SELECT ON members, orders TO authenticated`;

const POLICY = `CREATE POLICY members ON realtime.messages
  USING (EXISTS (SELECT FROM members WHERE who = (SELECT auth.uid()) AND room = realtime.topic()))`;

/** Gives `work` a new database and `instances` servers on it. */
async function withServers(cluster, { instances = 1, ...env }, work) {
  const db = await createDatabase({ cluster, schema: SCHEMA });
  const servers = [];
  try {
    const settings = { ROWCAST_CHANNELS: 'all', ROWCAST_TABLES: 'orders', ...env };
    while (servers.length < instances) servers.push(await startServer(db, settings));
    return await work(db, servers);
  } finally {
    await Promise.all(servers.map((server) => server.stop()));
    await db.close();
  }
}

/** Gives `work` a generator whose `members` are connected, and have not joined yet. */
function withMembers(servers, members, roomSize, work) {
  return withGenerator('room_load', async (load) => {
    const tokens = Array.from({ length: members }, (_, n) => signToken(user(n)));
    await load.ask({ tokens, roomSize, ports: servers.map(({ port }) => port) });
    return work(load);
  });
}

async function broadcast(load, servers, rate, seconds) {
  await load.ask({ rate, seconds: 0.5 });
  const usedUs = stopwatch(() => servers.map(({ pid }) => pid));
  const { latency } = await load.ask({ rate, seconds });
  return { ...latency, cpuUs: usedUs() / latency.count };
}

function joinAndBroadcast(servers, { members, roomSize, rate, seconds }) {
  return withMembers(servers, members, roomSize, async (load) => {
    await load.ask({ join: true, public: true });
    return broadcast(load, servers, rate, seconds);
  });
}

async function onBun(traffic) {
  const port = await freePort();
  const script = fileURLToPath(new URL('../peer/bun.js', import.meta.url));
  const bun = new Child(BUN, [script, String(port)]);
  try {
    await until(() => bun.stdout || bun.assertRunning());
    return await joinAndBroadcast([{ port, pid: bun.pid }], traffic);
  } finally {
    await bun.kill('SIGKILL');
  }
}

const fanOut = (title, roomSize, rate, targets = []) => ({
  title,
  takes: 7,
  targets: [['CPU for a delivery ÷ Bun', '≤', 1], ...targets],
  async measure(system, { cluster, seconds, smoke }) {
    const traffic = { members: 1000, roomSize, rate: smoke ? 20 : rate, seconds };
    const ours = await withServers(cluster, {}, (db, servers) => joinAndBroadcast(servers, traffic));
    const bun = fs.existsSync(BUN) && (await onBun(traffic));
    const figures = { 'CPU for a delivery, µs': ours.cpuUs, 'p99, ms': ours.p99Ms };
    if (bun) figures['CPU for a delivery ÷ Bun'] = ours.cpuUs / bun.cpuUs;
    return { figures, wrong: ours.p99Ms === null ? 0 : ours.missing }; // else it is still behind
  },
});

/** Slow enough that each write is a message of its own, as each broadcast is. */
async function liveFanOut(system, { cluster, seconds, users = 1000 }) {
  const rate = 25;
  const { ourUs, wrong } = await withStage(cluster, system, HEADLINE.broadcast.define(users), async (stage) => {
    const [{ serverUs, writes, messages }] = await climb(stage, [rate], seconds);
    return { ourUs: (serverUs * writes) / messages };
  });
  const bun = fs.existsSync(BUN) && (await onBun({ members: users, roomSize: users, rate, seconds }));
  return { figures: bun ? { 'CPU for a delivery ÷ Bun': ourUs / bun.cpuUs } : {}, wrong };
}

function privateJoins(system, { cluster, users = 5000 }) {
  return withServers(cluster, { REALTIME_CDC: system }, async (db, servers) => {
    const subs = Array.from({ length: users }, (_, n) => user(n).sub);
    await db.query(
      `INSERT INTO members SELECT who, 'room ' || (n - 1) / 10
       FROM unnest($1::uuid[]) WITH ORDINALITY listed (who, n)`,
      [subs],
    );
    await db.query(`ANALYZE members; ${POLICY}`);
    await join(await servers[0].connect(user(0)), 'room 0');

    const nextXid = () => db.value('SELECT pg_snapshot_xmax(pg_current_snapshot())::text');
    return withMembers(servers, users, 10, async (load) => {
      const firstXid = await nextXid();
      const joined = await askTimed({ db, server: servers[0], load }, { join: true }, () => users);
      const figures = {
        'Joins a second': users / joined.seconds,
        'Server CPU, µs': joined.serverUs,
        'PostgreSQL CPU, µs': joined.postgresUs,
        'Transaction ids': (await nextXid()) - firstXid,
      };
      return { figures };
    });
  });
}

function crowd(system, { cluster, users = 5000 }) {
  return withServers(cluster, {}, (db, servers) =>
    withMembers(servers, users, users, async (load) => {
      await load.ask({ join: true, public: true, presence: true });
      const { messages, seconds } = await load.ask({ track: true, rate: 1000 });
      return { figures: { 'Messages for each': messages / users, Seconds: seconds } };
    }),
  );
}

/** Each room has one member on each instance. The application's commits notify, as capture does. */
const linked = (title, overNats) => ({
  title,
  takes: 15,
  targets: [
    ['Added p50, ms', '≤', 10],
    ['Commits beside the traffic ÷ without', '≥', 0.9],
  ],
  async measure(system, { cluster, seconds, smoke }) {
    const nats = overNats ? await startNats() : undefined;
    const traffic = { members: 200, roomSize: 2, rate: smoke ? 20 : 1000, seconds };
    const env = { instances: 2, ROWCAST_NATS_URL: nats?.url ?? '' };
    try {
      return await withServers(cluster, env, async (db, servers) => {
        const near = await joinAndBroadcast(servers.slice(1), traffic);
        const commits = () => pgbenchRate(db, 'INSERT INTO orders DEFAULT VALUES', 4, seconds);
        return withMembers(servers, traffic.members, 2, async (load) => {
          await load.ask({ join: true, public: true });
          const far = await broadcast(load, servers, traffic.rate, seconds);
          const before = await commits();
          const [beside] = await Promise.all([
            commits(),
            load.ask({ rate: traffic.rate, seconds: Math.ceil(seconds) }),
          ]);
          const figures = {
            'Added p50, ms': far.p50Ms - near.p50Ms,
            'Added p99, ms': far.p99Ms - near.p99Ms,
            'Commits beside the traffic ÷ without': (2 * beside) / (before + (await commits())),
          };
          return { figures, wrong: far.missing };
        });
      });
    } finally {
      await nats?.stop();
    }
  },
});

export default {
  'rooms-of-10': fanOut('Broadcast in rooms of 10', 10, 3000),
  'room-of-1000': fanOut('Broadcast in a room of 1,000', 1000, 30),
  million: fanOut('A million deliveries a second', 1000, 1001, [['p99, ms', '≤', 100]]),
  'live-beside-bun': {
    title: 'A live query that 1,000 share',
    takes: 8,
    targets: [['CPU for a delivery ÷ Bun', '≤', 1]],
    measure: liveFanOut,
  },
  'private-joins': {
    title: '5,000 users join private rooms at once',
    takes: 6,
    targets: [['Joins a second', '≥', 5000]],
    measure: privateJoins,
  },
  'presence-crowd': {
    title: '5,000 users enter one presence in 5 s',
    takes: 12,
    targets: [['Messages for each', '≤', 50]],
    measure: crowd,
  },
  'link-postgres': linked('Two instances, linked by PostgreSQL', false),
  'link-nats': linked('Two instances, linked by NATS', true),
};
