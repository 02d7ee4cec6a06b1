// A transaction whose notifications arrive in several packets still shows as one.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import net from 'node:net';
import { test } from 'node:test';
import { alice, createDatabase, startServer, until } from '../support/index.js';

const schema = `
  CREATE TABLE cells (id int PRIMARY KEY, version int DEFAULT 0);
  INSERT INTO cells VALUES (1), (2);
  GRANT SELECT ON cells TO authenticated`;

/** Passes on the first of several notifications, and the rest in one packet with the next answer. */
function splitNotifications(database, rowcast) {
  let held = null;
  database.on('data', (data) => {
    const startsWithChange = data[0] === 'A'.charCodeAt(0) && data.includes('rowcast_cdc');
    const firstEnd = startsWithChange ? 1 + data.readUInt32BE(1) : data.length;
    if (held) {
      held = Buffer.concat([held, data]);
      if (held.at(-6) !== 'Z'.charCodeAt(0)) return;
      rowcast.write(held);
      held = null;
    } else {
      rowcast.write(data.subarray(0, firstEnd));
      if (firstEnd < data.length) held = data.subarray(firstEnd);
    }
  });
}

test('notifications that come with an answer are heard before it', async (t) => {
  const db = await createDatabase({ schema });
  const link = net.createServer({ noDelay: true }, (rowcast) => {
    const database = net.connect({ host: '127.0.0.1', port: db.cluster.port, noDelay: true });
    rowcast.on('error', () => {}).pipe(database);
    database.on('error', () => {}).on('close', () => rowcast.destroy());
    splitNotifications(database, rowcast);
  });
  await once(link.listen(0, '127.0.0.1').unref(), 'listening');
  const DATABASE_URL = db.urlFor({ port: link.address().port });
  const server = await startServer(db, { DATABASE_URL, ROWCAST_TABLES: 'cells' });
  t.after(() => server.stop());

  const client = await server.connect(alice);
  const cells = await client.subscribe('cells');
  const shown = [];
  client.on('snapshot', () => shown.push(cells.column('version')));
  for (let version = 1; version <= 20; version++) {
    await db.query(`UPDATE cells SET version = ${version} WHERE id = 1;
                    UPDATE cells SET version = ${version} WHERE id = 2`);
    await until(() => client.assertOpen() ?? cells.rows[1].version === version);
  }
  const torn = shown.filter(([first, second]) => first !== second);
  assert.deepEqual(torn, []);
});
