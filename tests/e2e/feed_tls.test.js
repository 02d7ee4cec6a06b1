// TLS hands over whole records, so bytes can wait inside OpenSSL while the socket shows nothing.
// Only recent releases of libpq fetch those by themselves.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import net from 'node:net';
import { test } from 'node:test';
import tls from 'node:tls';
import { Feed, changesIn, parseEvents } from '../support/feed.js';
import { createDatabase, run } from '../support/index.js';

const RECORD_BYTES = 16384;
const READY_FOR_QUERY = Buffer.from('Z\0\0\0\x05');

/** Ends TLS in front of PostgreSQL, as a pooler may, and ends each long reply with a full record. */
async function startTlsProxy(port) {
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout -';
  const pem = await run('openssl', request.split(' '));
  const secureContext = tls.createSecureContext({ key: pem, cert: pem });
  const proxy = net.createServer({ noDelay: true }, async (plain) => {
    await once(plain, 'data');
    plain.write('S');
    const near = new tls.TLSSocket(plain, { isServer: true, secureContext });
    const far = net.connect(port, '127.0.0.1');
    for (const [one, other] of [[near, far], [far, near]]) one.on('error', () => other.destroy());
    let reply = Buffer.alloc(0);
    near.pipe(far).on('data', (bytes) => {
      reply = Buffer.concat([reply, bytes]);
      if (!reply.subarray(-6, -1).equals(READY_FOR_QUERY)) return;
      const last = reply.subarray(-RECORD_BYTES);
      near.write(reply.subarray(0, -last.length), () => near.write(last));
      reply = Buffer.alloc(0);
    });
  });
  await once(proxy.listen(0, '127.0.0.1').unref(), 'listening');
  return proxy.address().port;
}

test('a feed reads what OpenSSL holds back, instead of taking the link for dead', async (t) => {
  const db = await createDatabase({
    schema: `CREATE TABLE items (id int PRIMARY KEY, body text);
             INSERT INTO items SELECT generate_series(1, 20), repeat('x', 1000)`,
  });
  t.after(() => db.close());
  const url = `${db.urlFor({ port: await startTlsProxy(db.cluster.port) })}?sslmode=require&gssencmode=disable`;
  const { stdout, stderr } = await new Feed(db, 'journal', 'items', { DATABASE_URL: url }).start('--once').wait();
  assert.doesNotMatch(stderr, /silent/);
  assert.equal(changesIn(parseEvents(stdout)).length, 20);
});
