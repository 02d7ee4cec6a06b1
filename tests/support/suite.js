import assert from 'node:assert/strict';
import { after, afterEach, before, describe } from 'node:test';
import { startCluster } from './cluster.js';
import { createDatabase } from './database.js';
import { startServer } from './rowcast.js';

/** The modes that see every writer. ROWCAST_TEST_MODES narrows them. */
export const MODES = (process.env.ROWCAST_TEST_MODES || 'trigger,wal').split(',');

/**
 * A suite whose tests share one database and one server. `define(app)` declares the tests, and
 * `app.db` and `app.server` are there when they run. Clients and sessions end with each test.
 *
 * `schema` and `options` go to createDatabase, `env` (or `env(app)`) to the server, and `postgres`
 * holds settings for a cluster of the suite's own. With `sideBySide` the tests run all at once, and
 * their clients end with the suite.
 */
export function withServer(name, setup, define) {
  const { mode = 'trigger', schema, options, env, postgres, sideBySide = false } = setup;
  describe(name, { concurrency: sideBySide }, () => {
    const app = { mode, connect: (claims) => app.server.connect(claims) };
    before(async () => {
      const cluster = postgres && (await startCluster(postgres));
      app.db = await createDatabase({ schema, options, cluster });
      const settings = typeof env === 'function' ? await env(app) : env;
      app.server = await startServer(app.db, { REALTIME_CDC: mode, ...settings });
      await assertCaptures(app.server, mode);
    });
    afterEach(async () => {
      if (sideBySide) return;
      await app.db?.closeSessions();
      app.server?.closeClients();
    });
    after(async () => {
      try {
        await app.server?.stop();
      } finally {
        await app.db?.close();
        if (postgres) await app.db?.cluster.crash();
      }
    });
    define(app);
  });
}

/** A server that fell back to triggers would pass most tests of WAL mode. */
export async function assertCaptures(server, mode) {
  if (mode !== 'wal') return;
  const { db } = server;
  const slots = await db.query('SELECT FROM pg_replication_slots WHERE database = $1', [db.name]);
  assert.ok(slots.length > 0, `the server does not read the WAL:\n${server.log}`);
}

/** `withServer`, once for each capture mode in `modes`. */
export function inEachMode(name, { modes = MODES, ...setup }, define) {
  for (const mode of modes) withServer(`${name} (${mode})`, { ...setup, mode }, define);
}
