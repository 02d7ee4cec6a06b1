// Supabase's other clients: Python's itself, and bare sockets that behave as Swift's and Dart's do.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import {
  Child,
  ROOT,
  alice,
  bob,
  createDatabase,
  signToken,
  startProxy,
  startServer,
  until,
} from '../support/index.js';
import { join } from '../support/rooms.js';
import { PhoenixSocket } from '../support/supabase.js';

const PYTHON = process.env.ROWCAST_PYTHON || `${ROOT}/.cache/realtime-py/bin/python`;
const skip = !fs.existsSync(PYTHON) && "conda-forge's realtime, the Python client, is not installed";

const schema = 'CREATE TABLE news (id int PRIMARY KEY); GRANT SELECT ON news TO authenticated';

/** A server whose database is behind `proxy`. With `away`, that is not there yet. */
async function deploy(t, { away = false, ...env } = {}) {
  const db = await createDatabase({ schema });
  const proxy = await startProxy(db.cluster.port);
  if (away) proxy.refuse();
  const settings = { DATABASE_URL: db.urlFor({ port: proxy.port }), ROWCAST_TABLES: 'news', ...env };
  const app = { db, proxy, server: await startServer(db, settings, { ready: !away }) };
  await app.server.logged(/listening on/);
  t.after(async () => {
    await app.server.stop();
    proxy.close();
    await db.close();
  });
  return app;
}

async function joinBare(t, server, ...events) {
  const socket = await PhoenixSocket.open(t, server);
  const bindings = events.map((event) => ({ event, schema: 'public', table: 'news' }));
  const payload = { config: { postgres_changes: bindings }, access_token: signToken(alice) };
  socket.send(['1', '1', 'realtime:news', 'phx_join', payload]);
  socket.payloadOf = async (event) =>
    (await until(() => socket.messages.find((message) => message[3] === event), event))[4];
  return socket;
}

describe("Supabase's other clients", { concurrency: true }, () => {
  test('Python waits for a server that is not live, and comes back after a restart', { skip }, async (t) => {
    const app = await deploy(t, { away: true, ROWCAST_CHANNELS: 'all' });
    const script = `${ROOT}/tests/support/python_client.py`;
    const python = new Child(PYTHON, [script, app.server.url, signToken(alice), 'room', 'news']);
    t.after(() => python.kill('SIGKILL'));
    const reports = (kind) =>
      python.stdout
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line))
        .flatMap((report) => (report.kind === kind ? [report.value] : []));
    const reported = (kind, count = 1) =>
      until(() => reports(kind).length >= count || python.assertRunning(), `${kind} ${count}`);

    await reported('joining');
    app.proxy.resume();
    await reported('status');
    const room = await join(await app.server.connect(bob), 'room', { public: true, presence: true });
    await room.shows(alice);
    await room.track({});
    await until(() => reports('present').at(-1)?.length === 2);
    await room.send('ping', { n: 1 });
    python.process.stdin.write('{"n":2}\n');
    assert.deepEqual((await room.through('pong'))[0].payload, { n: 2 });
    await reported('broadcast');

    await app.server.stop();
    app.server = await startServer(app.db, app.server.env);
    await reported('status', 2);
    await app.db.query('INSERT INTO news VALUES (1)');
    await reported('change');
    assert.deepEqual(reports('status'), ['SUBSCRIBED', 'SUBSCRIBED']);
    assert.deepEqual([reports('broadcast'), reports('change')], [[{ n: 1 }], [{ id: 1 }]]);
  });

  test('a join during an outage is answered after it, since Dart never repeats one', async (t) => {
    const { db, proxy, server } = await deploy(t);
    const watcher = await server.connect(alice);
    proxy.refuse();
    await until(() => watcher.status?.live === false);

    const socket = await joinBare(t, server, '*');
    socket.send([null, '2', 'phoenix', 'heartbeat', {}]);
    assert.equal((await socket.next())[2], 'phoenix');
    proxy.resume();
    assert.equal((await socket.payloadOf('phx_reply')).status, 'ok');
    await db.query('INSERT INTO news VALUES (1)');
    await socket.payloadOf('postgres_changes');
  });

  test('a client that ignores phx_error, as Swift does, gets a new socket', async (t) => {
    const { db, server } = await deploy(t);
    const socket = await joinBare(t, server, '*', 'INSERT', 'DELETE');
    const { response } = await socket.payloadOf('phx_reply');
    await db.query('INSERT INTO news VALUES (1)');
    const ids = response.postgres_changes.map(({ id }) => id);
    assert.deepEqual((await socket.payloadOf('postgres_changes')).ids, ids.slice(0, 2));

    await db.query('TRUNCATE news');
    const [code] = await once(socket.socket, 'close');
    assert.equal(code, 1012);
    assert.deepEqual(
      socket.messages.slice(2).map((message) => message[3]),
      ['postgres_changes', 'system', 'phx_error'],
    );
  });

  test('a warning is no error, on which Python and Kotlin would join again for ever', async (t) => {
    const { server } = await deploy(t, { REALTIME_CDC: 'off' });
    const { status, message } = await (await joinBare(t, server, '*')).payloadOf('system');
    assert.equal(status, 'warning');
    assert.match(message, /only writes through the REST API/);
  });
});
