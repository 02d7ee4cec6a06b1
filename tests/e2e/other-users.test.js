// Other users of the database gain nothing from Rowcast's objects.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, openTable, until, withServer } from '../support/index.js';

const schema = openTable('todos', 'id int PRIMARY KEY') + openTable('rooms', 'room int PRIMARY KEY');

withServer('other database users', { schema, env: { ROWCAST_TABLES: 'todos,rooms' } }, (app) => {
  const captureFunction = () =>
    app.db.value(`SELECT tgfoid::regproc::text FROM pg_trigger WHERE tgname = 'rowcast_live_insert'`);

  test('a capture function cannot be borrowed, even after it was made public', async () => {
    await app.db.superuser('CREATE ROLE stranger LOGIN');
    const capture = await captureFunction();
    await app.db.query(`GRANT EXECUTE ON FUNCTION ${capture} TO PUBLIC`);
    await until(() => app.db.value(`SELECT NOT has_function_privilege('stranger', '${capture}()', 'execute')`));
    const stranger = await app.db.session('stranger');
    await assert.rejects(
      stranger.query(`
        CREATE TEMP TABLE own (id int);
        CREATE TRIGGER borrowed AFTER INSERT ON own EXECUTE FUNCTION ${capture}()`),
      /permission denied for function/,
    );
  });

  test("a writer's search path runs none of its code in a capture function", async () => {
    await app.db.superuser(`
      CREATE ROLE writer LOGIN;
      CREATE SCHEMA lure AUTHORIZATION writer;
      GRANT USAGE ON SCHEMA lure TO PUBLIC;
      GRANT ALL ON todos TO writer`);
    const writer = await app.db.session('writer');
    const ranAs = [];
    writer.on('notice', ({ message }) => ranAs.push(message));
    const tell = (result) => `LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', current_user; RETURN ${result}; END $$`;
    await writer.query(`
      SET search_path = lure, pg_catalog, public;
      CREATE FUNCTION told() RETURNS bool ${tell(true)};
      CREATE FUNCTION told(pg_catalog.text, pg_catalog.text) RETURNS bool ${tell(true)};
      CREATE FUNCTION concat(int) RETURNS pg_catalog.text ${tell("''")};
      CREATE FUNCTION current_setting(pg_catalog.text) RETURNS pg_catalog.text ${tell("''")};
      CREATE OPERATOR = (LEFTARG = pg_catalog.text, RIGHTARG = pg_catalog.text, FUNCTION = told);
      CREATE VIEW new_rows AS SELECT 1 AS id WHERE told();
      CREATE VIEW old_rows AS TABLE new_rows;
      GRANT SELECT ON new_rows, old_rows TO PUBLIC;
      CREATE DOMAIN text AS pg_catalog.text CHECK (told())`);
    const todos = await (await app.connect(alice)).subscribe('todos');
    await writer.query('BEGIN');
    for (const write of [
      'INSERT INTO todos VALUES (1)',
      'UPDATE todos SET id = id',
      'UPDATE todos SET id = 2',
      'DELETE FROM todos',
      'DELETE FROM todos',
      'TRUNCATE todos',
      'INSERT INTO todos VALUES (3), (4)',
    ]) {
      await writer.query(write);
    }
    assert.deepEqual((await writer.query('SHOW search_path')).rows, [{ search_path: 'lure, pg_catalog, public' }]);
    await writer.query('COMMIT');
    await todos.becomes([{ id: 3 }, { id: 4 }]);
    assert.deepEqual(ranAs, []);
  });

  test('nor does a function that is named after a key column which has gone', async () => {
    await app.db.superuser(`
      CREATE ROLE namer LOGIN;
      CREATE SCHEMA namer AUTHORIZATION namer;
      GRANT USAGE ON SCHEMA namer TO PUBLIC;
      GRANT ALL ON todos TO namer`);
    const namer = await app.db.session('namer');
    const ranAs = [];
    namer.on('notice', ({ message }) => ranAs.push(message));
    await namer.query(`
      SET search_path = namer, public;
      CREATE FUNCTION id(anyelement) RETURNS int LANGUAGE plpgsql
      AS $$ BEGIN RAISE NOTICE '%', current_user; RETURN 1; END $$`);
    const provisioning = await app.db.session();
    await provisioning.query('SELECT pg_advisory_lock(1919907683, 1)'); // the old function stays
    await app.db.query('ALTER TABLE todos RENAME id TO number');
    await namer.query('INSERT INTO todos VALUES (5)');
    await app.db.query('ALTER TABLE todos RENAME number TO id');
    assert.deepEqual(ranAs, []);
  });

  test('a key column may be named like a variable of the capture function', async () => {
    const listener = await app.db.session();
    const heard = [];
    listener.on('notification', ({ payload }) => heard.push(payload));
    await listener.query('LISTEN rowcast_cdc');
    await app.db.query('INSERT INTO rooms VALUES (7)');
    assert.match(await until(() => heard[0]), / INSERT\n7$/);
  });

  test('the operator is told if anyone may create on the search path', async () => {
    assert.doesNotMatch(app.server.log, /REVOKE CREATE/);
    await app.db.query('GRANT CREATE ON SCHEMA public TO PUBLIC');
    await app.server.logged(/warn.*REVOKE CREATE ON SCHEMA public FROM PUBLIC/i);
  });
});
