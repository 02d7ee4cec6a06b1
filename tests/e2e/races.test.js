// Results stay right when something else happens at the worst moment.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  alice,
  bob,
  inEachMode,
  keepDoing,
  openTable,
  ownedTable,
  until,
} from '../support/index.js';

const GATE = 7;

const schema = `
  ${openTable('quick', 'id int PRIMARY KEY')}
  ${openTable('busy', 'id serial PRIMARY KEY, n int')}
  ${openTable('accounts', 'id int PRIMARY KEY, cents int')}
  ${openTable('vaults', 'id int PRIMARY KEY, cents int')}
  ${openTable('lefts', 'id int PRIMARY KEY, n int')}
  ${openTable('rights', 'id int PRIMARY KEY, n int')}
  INSERT INTO accounts SELECT i, 100 FROM generate_series(1, 10) i;
  INSERT INTO vaults SELECT i, 100 FROM generate_series(1, 10) i;
  INSERT INTO lefts SELECT i, 0 FROM generate_series(1, 5) i;
  INSERT INTO rights TABLE lefts;

  -- Reads of this table run for as long as the test holds the gate's lock.
  CREATE FUNCTION gate() RETURNS boolean LANGUAGE plpgsql AS $$
  BEGIN
      WHILE NOT pg_try_advisory_xact_lock_shared(${GATE}) LOOP
          PERFORM pg_sleep(0.005);
      END LOOP;
      RETURN true;
  END $$;
  ${ownedTable('gated', 'owner_id = auth.uid() AND gate()')}
  INSERT INTO gated VALUES (1, '${alice.sub}', 'hers'), (2, '${bob.sub}', 'his');`;

const env = { ROWCAST_TABLES: 'quick, busy, accounts, vaults, lefts, rights, gated' };

const total = (rows, column = 'cents') => rows.reduce((sum, row) => sum + row[column], 0);

inEachMode('races', { schema, env }, (app) => {
  test('a write made the instant the first rows arrive is delivered', async () => {
    const client = await app.connect(alice);
    for (let id = 1; id <= 25; id++) {
      const written = new Promise((resolve) => {
        client.once('snapshot', () => resolve(app.db.query('INSERT INTO quick VALUES ($1)', [id])));
      });
      const quick = await client.subscribe(`quick?id=eq.${id}`);
      await written;
      await quick.becomes([{ id }]);
    }
  });

  test('subscribing beside 16 writers and an old open transaction loses nothing', async () => {
    const old = await app.db.session();
    await old.query('BEGIN; INSERT INTO busy (n) VALUES (-1)');
    const stop = keepDoing(16, () =>
      app.db.query('INSERT INTO busy (n) SELECT 1 FROM pg_sleep(0.01)'),
    );
    const subscriptions = [];
    try {
      for (let i = 0; i < 10; i++) {
        const client = await app.connect(alice);
        subscriptions.push(await client.subscribe(`busy?n=neq.${100 + i}`));
      }
      const last = subscriptions.at(-1);
      const before = last.rows.length;
      await until(() => last.rows.length > before + 50, 'rows while the writes never pause');
    } finally {
      await stop();
    }
    for (const busy of subscriptions) await busy.matches('SELECT * FROM busy ORDER BY id');
    await old.query('COMMIT');
    for (const busy of subscriptions) await busy.matches('SELECT * FROM busy ORDER BY id');
  });

  test('while six writers move money, no client sees a wrong total or an older one', async () => {
    const wrong = [];
    let snapshots = 0;
    async function watchMoney(claims) {
      const client = await app.connect(claims);
      const queries = ['accounts', 'vaults?order=cents', 'vaults?select=cents.sum()'];
      const [accounts, vaults, summed] = queries.map((query) => client.start(query));
      let saved = 0;
      client.on('snapshot', () => {
        if (!accounts.rows) return;
        for (const inVaults of [vaults.rows && total(vaults.rows), summed.rows?.[0].sum]) {
          const sum = total(accounts.rows) + inVaults;
          if (inVaults !== undefined && sum !== 2000) wrong.push(`a total of ${sum}`);
        }
        // Money only ever flows into the vaults.
        if (2000 - total(accounts.rows) < saved) wrong.push('an older state');
        saved = 2000 - total(accounts.rows);
        snapshots++;
      });
      return { accounts, vaults };
    }

    let moves = 0;
    const stop = keepDoing(6, () =>
      app.db.transaction(async (writer) => {
        const [from, to] = [1 + (++moves % 10), 1 + (moves % 7)];
        await writer.query('UPDATE accounts SET cents = cents - 3 WHERE id = $1', [from]);
        await writer.query('UPDATE vaults SET cents = cents + 3 WHERE id = $1', [to]);
      }),
    );
    const watchers = [];
    try {
      for (const claims of [alice, bob, alice, bob]) {
        watchers.push(await watchMoney(claims));
        const enough = snapshots + 100;
        await until(() => snapshots >= enough, 'more snapshots');
      }
    } finally {
      await stop();
    }
    for (const { accounts, vaults } of watchers) {
      await accounts.matches('SELECT * FROM accounts ORDER BY id');
      await vaults.matches('SELECT * FROM vaults ORDER BY cents, id');
    }
    assert.deepEqual(wrong, []);
  });

  test('migrations that rewrite two tables neither deadlock nor hide rows', async () => {
    const client = await app.connect(alice);
    const lefts = await client.subscribe('lefts');
    const rights = await client.subscribe('rights?offset=1');
    const counts = new Set();
    client.on('snapshot', () => counts.add(`${lefts.rows.length} and ${rights.rows.length}`));

    const stop = keepDoing(2, (n) =>
      app.db.query(`UPDATE ${['lefts', 'rights'][n]} SET n = n + 1`),
    );
    try {
      for (let i = 0; i < 12; i++) {
        const [first, second] = i % 2 ? ['lefts', 'rights'] : ['rights', 'lefts'];
        const type = i % 2 ? 'int' : 'bigint';
        await app.db.query(`
          ALTER TABLE ${first} ALTER n TYPE ${type};
          SELECT pg_sleep(0.02);
          ALTER TABLE ${second} ALTER n TYPE ${type}`);
        await client.sync();
      }
    } finally {
      await stop();
    }
    await lefts.matches('SELECT * FROM lefts ORDER BY id');
    await rights.matches('SELECT * FROM rights ORDER BY id OFFSET 1');
    assert.deepEqual([...counts], ['5 and 4']);
  });

  test('a locked table holds up only the sockets that read it', async () => {
    const lefts = await (await app.connect(alice)).subscribe('lefts');
    const rights = await (await app.connect(bob)).subscribe('rights');
    const migration = await app.db.session();
    await migration.query('BEGIN; LOCK lefts; UPDATE lefts SET n = -1');
    await app.db.query('UPDATE rights SET n = -2');
    await rights.matches('SELECT * FROM rights ORDER BY id');
    await migration.query('COMMIT');
    await lefts.matches('SELECT * FROM lefts ORDER BY id');
  });

  test('a socket that a lock holds up for long is told that it is stale', async () => {
    const client = await app.connect(alice);
    const rights = await client.subscribe('rights');
    const migration = await app.db.session();
    await migration.query('BEGIN; LOCK lefts');
    const lefts = client.start('lefts', 'late');
    await until(() => client.status?.live === false, 'the socket to be told');
    await app.db.query('UPDATE rights SET n = -3');
    await migration.query('COMMIT');
    await until(() => client.status.live, 'the socket to be live again');
    await rights.matches('SELECT * FROM rights ORDER BY id');
    await lefts.matches('SELECT * FROM lefts ORDER BY id');
  });

  /** Subscribes Alice to `gated` as "a", and runs `interrupt` while the read is under way. */
  async function duringRead(interrupt) {
    const gate = await app.db.session();
    await gate.query(`SELECT pg_advisory_lock(${GATE})`);
    const client = await app.connect(alice);
    const gated = client.start('gated?select=body', 'a');
    const sleeping = `SELECT count(*)::int FROM pg_stat_activity
                      WHERE datname = current_database() AND wait_event = 'PgSleep'`;
    await until(() => app.db.value(sleeping), 'the read to start');
    await interrupt(gated);
    await gate.end();
    return gated;
  }

  const nothingRegistered = () =>
    until(async () => {
      const { subscriptions, views } = await app.server.metrics();
      return subscriptions === 0 && views === 0;
    });

  test('unsubscribing during a read: its rows never arrive', async () => {
    const { client } = await duringRead((gated) => gated.unsubscribe());
    await client.sync();
    await nothingRegistered();
    assert.doesNotMatch(client.raw, /hers/);
  });

  test('reusing an id during a read: only the new query is answered', async () => {
    let successor;
    const { client } = await duringRead(async (gated) => {
      successor = gated.client.start('gated?select=id', 'a');
      // Messages are handled in order, so this answer shows that the id has been taken.
      await gated.client.request({ type: 'unsubscribe', id: 'b' }, ({ id }) => id === 'b');
    });
    await successor.becomes([{ id: 1 }]);
    await client.sync();
    assert.doesNotMatch(client.raw, /hers/);
  });

  test('changing identity during a read: only the new identity is answered', async () => {
    const gated = await duringRead(({ client }) => client.auth(bob));
    await gated.becomes([{ body: 'his' }]);
    await gated.client.sync();
    assert.doesNotMatch(gated.client.raw, /hers/);
  });

  test('disconnecting during a read leaves nothing registered', async () => {
    await duringRead(async ({ client }) => {
      client.close();
      await until(async () => (await app.server.metrics()).subscriptions === 0);
    });
    await nothingRegistered();
  });
});
