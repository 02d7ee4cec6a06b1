// Starts what is measured, and says how a client subscribes to it.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import * as support from '../tests/support/index.js';
import { setupSql } from './workloads.js';

export const MODES = ['trigger', 'wal'];

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

const STATEMENT_TIMES = {
  shared_preload_libraries: 'pg_stat_statements',
  'pg_stat_statements.track_planning': 'on',
};

/** Durable, and otherwise close to the defaults. A run is too short to need a checkpoint. */
export async function startPostgres({ statements }) {
  const cluster = await support.startCluster({
    fsync: 'on',
    full_page_writes: 'on',
    shared_buffers: '512MB',
    max_wal_size: '4GB',
    // A parallel worker's CPU time ends with it, and would not be counted.
    max_parallel_workers_per_gather: 0,
    ...(statements && STATEMENT_TIMES),
  });
  if (statements) await cluster.query('CREATE EXTENSION pg_stat_statements');
  const allowList = `SELECT FROM pg_settings WHERE name = 'output_plugin_libraries'`;
  if ((await cluster.query(allowList)).length > 0) {
    await cluster.query('ALTER SYSTEM SET output_plugin_libraries = pgoutput, wal2json');
    await cluster.query('SELECT pg_reload_conf()');
  }
  return cluster;
}

async function newDatabase(cluster, workload) {
  const schema = fs.readFileSync(here('schema.sql'), 'utf8') + setupSql(workload);
  const db = await support.createDatabase({ cluster, schema });
  const tables = await db.value(`SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
    WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition`);
  await db.query(`VACUUM ANALYZE ${tables}`);
  return db;
}

async function dropDatabase(db) {
  await db.close();
  await support.eventually(() => db.cluster.query(`DROP DATABASE ${db.name} WITH (FORCE)`));
}

/** Gives `work` a new database for `workload`, and drops it afterwards. */
export async function withDatabase(cluster, workload, work) {
  const db = await newDatabase(cluster, workload);
  try {
    await db.superuser('CHECKPOINT');
    return await work(db);
  } finally {
    await dropDatabase(db);
  }
}

const kept = new Map();

/** A database that the runs of one scenario share, for workloads that write little. */
export async function keptDatabase(cluster, workload) {
  const key = setupSql(workload);
  if (!kept.has(key)) kept.set(key, await newDatabase(cluster, workload));
  return kept.get(key);
}

export async function dropKeptDatabases() {
  for (const db of kept.values()) await dropDatabase(db);
  kept.clear();
}

const SUBSCRIBE = {
  live: (token, workload, n) => ({
    path: '/live/v1',
    hello: [
      { type: 'auth', token },
      { type: 'subscribe', id: 'a', query: workload.query(n) },
    ],
  }),
  supabase: (token) => ({
    path: `/realtime/v1/websocket?vsn=1.0.0&apikey=${token}`,
    hello: [
      {
        topic: 'realtime:a',
        event: 'phx_join',
        ref: '1',
        join_ref: '1',
        payload: {
          access_token: token,
          config: { postgres_changes: [{ event: '*', schema: 'public', table: 'items' }] },
        },
      },
    ],
  }),
  graphql(token, workload, n) {
    const condition = workload.condition ? `, condition: ${workload.condition(n)}` : '';
    const query = `subscription { rows: allItemsList(orderBy: ID_DESC, first: 50${condition}) {
      id stamp owner_id: ownerId room_id: roomId is_public: isPublic body } }`;
    return {
      path: '/graphql',
      hello: [
        { type: 'connection_init', payload: { authorization: `Bearer ${token}` } },
        { type: 'start', id: 'a', payload: { query } },
      ],
    };
  },
};

/** The load generator's plan. */
export function planFor(db, server, workload) {
  const protocol = server.protocol ?? workload.protocol ?? 'live';
  const clients = Array.from({ length: workload.users }, (_, n) => {
    const claims = workload.claims(n);
    const { path, hello } = SUBSCRIBE[protocol](support.signToken(claims), workload, n);
    return {
      path,
      hello: hello.map((message) => JSON.stringify(message)),
      claims: JSON.stringify(support.claimsOf(claims)),
      oracle: `SELECT to_json(answer) FROM (${workload.oracle(n)}) answer`,
      first: n % workload.stride(n),
      stride: workload.stride(n),
    };
  });
  const { write, removals } = workload;
  return { database: db.url, port: server.port, protocol, write, removals, clients };
}

async function startPeer(db) {
  const port = await support.freePort();
  const settings = { NODE_ENV: 'production', LD_WAIT: 10, LIVE_THROTTLE: 50, PORT: port };
  const env = { ...process.env, ...settings, DATABASE_URL: db.url, JWT_SECRET: support.JWT_SECRET };
  const peer = new support.Child(process.execPath, [here('peer/postgraphile.js')], { env });
  await support.eventually(() => {
    peer.assertRunning();
    return fetch(`http://127.0.0.1:${port}/`);
  });
  return Object.assign(peer, { port, protocol: 'graphql', stop: () => peer.kill('SIGKILL') });
}

/** `system` is `trigger`, `wal` or `postgraphile`. A workload may have `settings` and a `databasePort`. */
export async function withSystem(db, system, workload, work) {
  const settings = {
    DATABASE_URL: db.urlFor({ port: workload.databasePort }),
    REALTIME_CDC: system,
    ROWCAST_TABLES: workload.tables,
    ROWCAST_FUNCTIONS: workload.functions,
  };
  const startedAt = performance.now();
  const server = await (system === 'postgraphile'
    ? startPeer(db)
    : support.startServer(db, { ...settings, ...workload.settings }));
  server.startMs = performance.now() - startedAt;
  try {
    if (system !== 'postgraphile') {
      const { capture } = await (await fetch(`${server.adminUrl}/status`)).json();
      assert.equal(capture, system, `the server fell back to another mode:\n${server.log}`);
    }
    return await work(server);
  } catch (error) {
    throw new Error(`${error.message}\n${server.stderr.slice(-1000)}`, { cause: error });
  } finally {
    await server.stop();
  }
}
