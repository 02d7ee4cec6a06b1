// Which server Rowcast connects to, under which name, and what must not cut it off.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { test } from 'node:test';
import {
  alice,
  createDatabase,
  Database,
  MODES,
  ownedTable,
  sleep,
  startCluster,
  startServer,
  until,
} from '../support/index.js';

const schema = ownedTable('notes');
const OURS = `FROM pg_stat_activity
              WHERE usename <> 'postgres' AND datname IS NOT NULL AND application_name <> 'test'`;
const addNote = (db, id) => db.query(`INSERT INTO notes VALUES (${id}, '${alice.sub}')`);

for (const mode of MODES) {
  test(`of a primary and a standby, only the primary is used (${mode})`, async (t) => {
    const first = await startCluster();
    const db = await createDatabase({ schema, cluster: first });
    const second = await first.startStandby();
    const promoted = new Database(second, db.name);
    const hosts = `127.0.0.1:${first.port},127.0.0.1:${second.port}`;
    const server = await startServer(db, {
      REALTIME_CDC: mode,
      DATABASE_URL: `postgresql://app_owner@${hosts}/${db.name}?application_name=shop&target_session_attrs=any`,
    });
    t.after(async () => {
      await server.stop();
      await Promise.all([db.close(), promoted.close()]);
      await Promise.all([first.crash(), second.crash()]);
    });
    const count = await (await server.connect(alice)).subscribe('notes?select=count()');
    for (const { application_name: name } of await first.query(`SELECT application_name ${OURS}`)) {
      assert.match(name, /^rowcast/);
    }

    await first.stop();
    await server.logged(/leads to a standby/);
    assert.equal((await server.rest('GET', 'notes', { as: alice })).status, 503);

    // The old primary comes back as a standby, which is first in the URL and never hears of the row.
    fs.writeFileSync(`${first.dataDir}/standby.signal`, '');
    await first.start();
    await second.promote();
    await addNote(promoted, 1);
    await count.becomes([{ count: 1 }]);
    assert.equal((await server.rest('GET', 'notes', { as: alice })).json.length, 1);
    await until(async () => (await first.query(`SELECT ${OURS}`)).length === 0);
  });
}

test("a login's SET role, timeouts and connection limit cut nothing while a table is locked", async (t) => {
  const db = await createDatabase({ schema });
  await db.superuser(`
    CREATE ROLE deputy LOGIN NOINHERIT IN ROLE app_owner;
    ALTER ROLE deputy SET role = app_owner;
    ALTER ROLE deputy SET idle_session_timeout = '500ms';
    ${db.cluster.version >= 17 ? `ALTER ROLE deputy SET transaction_timeout = '500ms'` : ''}`);
  const server = await startServer(db, { DATABASE_URL: db.urlFor({ user: 'deputy' }) });
  t.after(() => server.stop().finally(() => db.close()));
  const client = await server.connect(alice);
  const count = await client.subscribe('notes?select=count()'); // keeps a transaction open
  await addNote(db, 1);
  await count.becomes([{ count: 1 }]);
  assert.equal(await server.readsCausedBy('INSERT INTO notes VALUES (2)'), 0); // it is routed
  const backends = async () =>
    (await db.superuser(`SELECT pid ${OURS} AND usename = 'deputy' AND application_name <> 'rowcast check'`)).map(({ pid }) => pid);
  const before = await backends();
  await db.superuser(`ALTER ROLE deputy CONNECTION LIMIT ${before.length}`);

  const locker = await db.session();
  await addNote(db, 3);
  await locker.query('BEGIN; LOCK notes');
  const waiting = client.start('notes?select=id');
  await sleep(7000);
  await locker.query('COMMIT');
  await waiting.becomes([{ id: 1 }, { id: 3 }]);
  const now = await backends();
  assert.deepEqual(before.filter((pid) => !now.includes(pid)), []);
});

/**
 * Treats prepared statements as Supavisor does in transaction mode: each gets another name on the
 * backend, a client may hold 100 until it closes them, and DEALLOCATE ALL goes by unnoticed.
 */
function relayLikeSupavisor(near, port, seen) {
  const far = net.connect({ host: '127.0.0.1', port, noDelay: true });
  const names = new Map();
  let pending = Buffer.alloc(0);
  let started = false;

  function rewrite(type, body) {
    const text = body.toString('latin1');
    if (/deallocate all/i.test(text)) seen.deallocations++;
    const from = type === 'B' ? text.indexOf('\0') + 1 : 0;
    const name = 'PB'.includes(type) ? text.slice(from, text.indexOf('\0', from)) : '';
    if (!name) return body;
    if (type === 'P') names.set(name, `sv_${createHash('sha256').update(body).digest('base64')}`);
    if (names.size > 100) near.destroy();
    return Buffer.from(text.slice(0, from) + names.get(name) + text.slice(from + name.length), 'latin1');
  }

  near.on('data', (bytes) => {
    if (!started) {
      started = true;
      far.write(bytes);
      return;
    }
    pending = Buffer.concat([pending, bytes]);
    while (pending.length >= 5 && pending.length > pending.readInt32BE(1)) {
      const end = 1 + pending.readInt32BE(1);
      const body = rewrite(String.fromCharCode(pending[0]), pending.subarray(5, end));
      const head = Buffer.from(pending.subarray(0, 5));
      head.writeInt32BE(body.length + 4, 1);
      far.write(Buffer.concat([head, body]));
      pending = pending.subarray(end);
    }
  });
  far.once('data', (greeting) => {
    greeting.writeInt32BE(1, greeting.indexOf('K\0\0\0\x0c') + 5); // a made-up process id
    near.write(greeting);
    far.pipe(near);
  });
  near.on('error', () => {}).on('close', () => far.destroy());
  far.on('error', () => near.destroy());
}

test("a pooler that keeps its own list of prepared statements never finds it full or wrong", async (t) => {
  const db = await createDatabase({ schema });
  const seen = { deallocations: 0 };
  const pooler = net.createServer({ noDelay: true }, (near) => relayLikeSupavisor(near, db.cluster.port, seen));
  await once(pooler.listen(0, '127.0.0.1'), 'listening');
  const server = await startServer(db, {
    DATABASE_URL: `${db.urlFor({ port: pooler.address().port })}?sslmode=disable&gssencmode=disable`,
    DATABASE_DIRECT_URL: db.url,
  });
  t.after(() => server.stop().finally(() => pooler.close() && db.close()));

  const count = await (await server.connect(alice)).subscribe('notes?select=count()');
  for (let id = 1; id <= 60; id++) {
    await addNote(db, id);
    assert.equal((await server.rest('GET', 'notes', { as: alice })).json.length, id);
  }
  await count.becomes([{ count: 60 }]);
  assert.equal(seen.deallocations, 0);
});
