// For tests that look at capture itself: its channel, and what it installs.
import { createDatabase } from './database.js';
import { startServer } from './rowcast.js';
import { until } from './wait.js';

/** Listens on a channel. `during(action)` gives the payloads that `action` caused. */
export async function listenTo(db, channel = 'rowcast_cdc') {
  const session = await db.session();
  let heard = [];
  session.on('notification', ({ payload }) => heard.push(payload));
  await session.query(`LISTEN ${channel}`);
  const catchUp = async () => {
    await session.query(`NOTIFY ${channel}, 'end'`);
    await until(() => heard.includes('end'));
    const payloads = heard.filter((payload) => payload !== 'end');
    heard = [];
    return payloads;
  };
  return {
    async during(action) {
      await catchUp();
      await (typeof action === 'string' ? db.query(action) : action());
      return catchUp();
    },
  };
}

/** The tables that have live-capture triggers. */
export const triggeredTables = (db) =>
  db.value(`SELECT ARRAY(SELECT DISTINCT tgrelid::regclass::text FROM pg_trigger
                         WHERE tgname LIKE 'rowcast_live%' AND tgparentid = 0 ORDER BY 1)`);

export const publishedTables = (db) =>
  db.value(`SELECT ARRAY(SELECT prrelid::regclass::text FROM pg_publication_rel
                         JOIN pg_publication p ON p.oid = prpubid
                         WHERE pubname = 'rowcast_live' ORDER BY 1)`);

/** A database for test `t` alone, and `serve(env, options)`. All of it ends with the test. */
export async function ownDatabase(t, setup) {
  const db = await createDatabase(setup);
  const servers = [];
  t.after(async () => {
    try {
      await Promise.all(servers.map((server) => server.stop()));
    } finally {
      await db.close();
    }
  });
  const serve = async (env, { ready = true, on = db } = {}) => {
    const server = await startServer(on, env, { ready: false });
    servers.push(server);
    if (ready) await server.ready();
    return server;
  };
  return { db, serve };
}
