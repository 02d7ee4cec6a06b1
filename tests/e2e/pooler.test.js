// PgBouncer 1.22 to 1.25 track prepared statements, and forget all of a client's when they see the
// reply to DEALLOCATE ALL: those too that the client has prepared since it sent that.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import net from 'node:net';
import { after, test } from 'node:test';
import { alice, ownedTable, startPgBouncer, until, withServer } from '../support/index.js';

const seen = { deallocations: 0, preparedTooSoon: 0 };
let bouncer, tap;
after(() => tap.close() && bouncer.stop());

/** Passes one connection on to PgBouncer, and watches the order of what goes by. */
function watch(near) {
  const far = net.connect({ host: '127.0.0.1', port: bouncer.port, noDelay: true });
  let unanswered = false;
  near.on('data', (bytes) => {
    for (const [word] of bytes.toString('latin1').matchAll(/deallocate all|rowcast_\w+\0/g)) {
      if (word === 'deallocate all') seen.deallocations++;
      else if (unanswered) seen.preparedTooSoon++;
      unanswered ||= word === 'deallocate all';
    }
  });
  far.on('data', (bytes) => (unanswered &&= !bytes.includes('DEALLOCATE ALL')));
  for (const [from, to] of [
    [near, far],
    [far, near],
  ]) {
    from.on('error', () => to.destroy()).pipe(to);
  }
}

async function env({ db }) {
  bouncer = await startPgBouncer(db, { default_pool_size: 4 });
  tap = net.createServer({ noDelay: true }, watch);
  await once(tap.listen(0, '127.0.0.1'), 'listening');
  return { DATABASE_URL: db.urlFor({ port: tap.address().port }), DATABASE_DIRECT_URL: db.url };
}

withServer('a transaction pooler', { schema: ownedTable('notes'), env }, (app) => {
  test('gets no statement to prepare while it is forgetting the earlier ones', async () => {
    const client = await app.connect(alice);
    const count = await client.subscribe('notes?select=count()'); // keeps the previous snapshot
    for (let id = 1; id <= 10; id++) {
      const body = { id, owner_id: alice.sub };
      assert.equal((await app.server.rest('POST', 'notes', { as: alice, body })).status, 201);
      assert.equal((await app.server.rest('POST', 'notes', { as: alice, body })).status, 409);
      assert.equal((await app.server.rest('GET', 'notes', { as: alice })).json.length, id);
      await count.becomes([{ count: id }]);
    }
    await until(() => seen.deallocations >= 40, 'each transaction to drop its statements');
    assert.equal(seen.preparedTooSoon, 0);
  });
});
