// Tables that a policy reads only through dynamic SQL are found while it runs, and captured.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, guardedTable, inEachMode, openTable, until } from '../support/index.js';

const members = (team) => `CREATE TABLE team_${team} (secret text PRIMARY KEY, who uuid);`;

const schema = `
  ${['red', 'blue', 'idle'].map(members).join('')}
  CREATE FUNCTION is_in(team text) RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
  DECLARE answer boolean;
  BEGIN
    EXECUTE format('SELECT EXISTS (SELECT FROM %I WHERE who = auth.uid())', 'team_' || team)
      INTO answer;
    RETURN answer;
  END $$;
  ${guardedTable('docs', 'id int PRIMARY KEY, team text', 'is_in(team)')}
  ${openTable('news', 'id int PRIMARY KEY')}
  INSERT INTO docs VALUES (1, 'red');`;

const CAPTURED = `
  SELECT array_agg(DISTINCT relation::regclass::text) FROM (
    SELECT tgrelid FROM pg_trigger UNION SELECT prrelid FROM pg_publication_rel) captured (relation)
  WHERE relation::regclass::text LIKE 'team%'`;

inEachMode('hidden reads', { schema, env: { ROWCAST_TABLES: 'docs,news' } }, (app) => {
  const captured = () => app.db.value(CAPTURED);
  const metric = async (name) => (await app.server.metrics())[name];

  test('each table is captured once a branch has read it, and stays private', async () => {
    const client = await app.connect(alice);
    const docs = await client.subscribe('docs?select=id');
    await until(async () => String(await captured()) === 'team_red');
    await app.db.query(`INSERT INTO docs VALUES (2, 'blue')`);
    await client.sync();
    await until(async () => String(await captured()) === 'team_blue,team_red');
    assert.equal((await client.refused('team_red')).code, 'unknown_table');

    const eavesdropper = await app.db.session();
    let overheard = '';
    eavesdropper.on('notification', ({ payload }) => (overheard += payload));
    await eavesdropper.query('LISTEN rowcast_cdc');
    await app.db.query(`INSERT INTO team_blue VALUES ('hush', '${alice.sub}')`);
    await docs.becomes([{ id: 2 }]);
    await eavesdropper.query('SELECT');
    assert.doesNotMatch(overheard + client.raw, /hush/);
  });

  test('a write to such a table has the result read again in its round', async () => {
    const client = await app.connect(alice);
    const bystander = await app.connect(alice);
    await bystander.refused('missing'); // has the server finish its look at the schema
    const docs = await client.subscribe('docs?select=id&team=eq.red');
    await client.sync();
    const [join, leave] = [
      `INSERT INTO team_red VALUES ('', '${alice.sub}')`,
      'DELETE FROM team_red',
    ];
    for (const [sql, rows] of [
      [join, [{ id: 1 }]],
      [leave, []],
    ]) {
      const reads = await metric('full_reads_total');
      await app.db.query(sql);
      // Its own sync would recheck the client's view. The first starts a round, the second ends it.
      await bystander.sync();
      await bystander.sync();
      assert.ok((await metric('full_reads_total')) > reads, sql);
      await docs.becomes(rows);
    }
  });

  test("a table that another query read in the same transaction is not taken for the policy's", async () => {
    const client = await app.connect(alice);
    const [news, docs] = [client.start('news'), client.start('docs')];
    await until(() => news.rows && docs.rows);
    await client.refused('missing');
    await news.unsubscribe();
    const bystander = await app.connect(alice);
    const [writes, reads] = [10, await metric('full_reads_total')];
    for (let id = 0; id < writes; id++) {
      await app.db.query('INSERT INTO news VALUES ($1)', [id]);
      await bystander.sync();
    }
    assert.ok((await metric('full_reads_total')) - reads < writes);
  });
});
