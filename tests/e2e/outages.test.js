// When the connection that carries changes fails, clients are told, and they catch up.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import net from 'node:net';
import { after, describe, test } from 'node:test';
import {
  MODES,
  alice,
  createDatabase,
  openTable,
  startProxy,
  startServer,
  until,
  withServer,
} from '../support/index.js';

const schema = openTable('items', 'id serial PRIMARY KEY');

const isStatus = (live) => (message) => message.type === 'status' && message.live === live;

describe('outages', () => {
  const proxies = [];
  after(() => proxies.forEach((proxy) => proxy.close()));

  async function env(app) {
    app.proxy = await startProxy(app.db.cluster.port);
    proxies.push(app.proxy);
    return {
      ROWCAST_TABLES: 'items',
      DATABASE_DIRECT_URL: app.db.urlFor({ port: app.proxy.port }),
    };
  }

  for (const mode of MODES) {
    withServer(mode, { mode, schema, env }, (app) => {
      const faults = { 'is closed': 'cut', 'goes silent without closing': 'silence' };
      for (const [name, fault] of Object.entries(faults)) {
        test(`the listening connection ${name}`, async () => {
          const client = await app.connect(alice);
          const items = await client.subscribe('items');
          app.proxy[fault]();
          await app.db.query('INSERT INTO items DEFAULT VALUES');

          const lost = await client.received(isStatus(false));
          await client.received(isStatus(true), client.messages.indexOf(lost));
          assert.deepEqual(
            items.rows,
            await app.db.selectAs(alice, 'SELECT * FROM items ORDER BY id'),
          );
          await app.db.query('INSERT INTO items DEFAULT VALUES');
          await items.matches('SELECT * FROM items ORDER BY id');
        });
      }

      test('syncs that wait are bounded, and those answered do not count', async () => {
        const client = await app.connect(alice);
        const sendSyncs = (count) => {
          for (let i = 0; i < count; i++) client.send({ type: 'sync', id: 'x'.repeat(4096) });
        };
        sendSyncs(1000);
        await client.sync();
        app.proxy.refuse();
        await client.received(isStatus(false));
        sendSyncs(1000);
        await client.request({ type: 'ping' }, ({ type }) => type === 'pong');
        sendSyncs(10);
        await until(() => client.closed);
        assert.equal(client.closed.reason, 'rate_limited');
        assert.match(client.messages.at(-1).message, /too many syncs/);
        app.proxy.resume();
        await app.server.ready();
      });

      test('the server is not ready during an outage, and a sync waits it out', async () => {
        const client = await app.connect(alice);
        const items = await client.subscribe('items');
        app.proxy.refuse();
        await client.received(isStatus(false));
        assert.equal(await app.server.isReady(), false);
        await (await app.connect(alice)).received(isStatus(false));

        await app.db.query('INSERT INTO items DEFAULT VALUES');
        const synced = client.sync();
        app.proxy.resume();
        await synced;
        assert.deepEqual(
          items.rows,
          await app.db.selectAs(alice, 'SELECT * FROM items ORDER BY id'),
        );
      });
    });
  }
});

describe('a database that never answers', () => {
  const cases = [
    ['rowcast schema', 'DATABASE_URL', 'DATABASE_DIRECT_URL'],
    ['rowcast check', 'DATABASE_DIRECT_URL', 'DATABASE_URL'],
  ];
  for (const [name, silent, working] of cases) {
    test(`the server stops while "${name}" is connecting`, async (t) => {
      let held;
      const mute = net.createServer((socket) =>
        socket
          .on('error', () => {})
          .once('data', (startup) => (startup.includes(name) ? (held = socket) : socket.destroy())),
      );
      await once(mute.listen(0, '127.0.0.1'), 'listening');
      const db = await createDatabase({ schema });
      t.after(() => {
        held?.destroy();
        mute.close();
        return db.close();
      });

      const forEver = 'connect_timeout=0&sslmode=disable&gssencmode=disable';
      const env = {
        REALTIME_CDC: 'wal',
        [silent]: `postgres://nobody@127.0.0.1:${mute.address().port}/none?${forEver}`,
        [working]: db.url,
      };
      const server = await startServer(db, env, { ready: false });
      await until(() => held);
      await server.stop();
    });
  }
});
