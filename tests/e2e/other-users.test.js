// Other users of the database gain nothing from Rowcast's objects.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openTable, withServer } from '../support/index.js';

const schema = openTable('todos', 'id int PRIMARY KEY');

withServer('other database users', { schema, env: { ROWCAST_TABLES: 'todos' } }, (app) => {
  test("a capture function does not read a view that has a transition table's name", async () => {
    await app.db.superuser('CREATE ROLE stranger LOGIN');
    const capture = await app.db.value(
      `SELECT tgfoid::regproc::text FROM pg_trigger WHERE tgname = 'rowcast_live_insert'`,
    );
    const stranger = await app.db.session('stranger');
    const ranAs = [];
    stranger.on('notice', ({ message }) => ranAs.push(message));
    await stranger.query(`
      CREATE FUNCTION pg_temp.whoami() RETURNS int LANGUAGE plpgsql
        AS $$ BEGIN RAISE NOTICE '%', current_user; RETURN 1; END $$;
      CREATE TEMP TABLE own (id int);
      CREATE TRIGGER borrowed AFTER INSERT OR DELETE ON own EXECUTE FUNCTION ${capture}()`);
    for (const [view, write] of [
      ['new_rows', 'INSERT INTO own VALUES (1)'],
      ['old_rows', 'DELETE FROM own'],
    ]) {
      await stranger.query(`
        CREATE TEMP VIEW ${view} AS SELECT pg_temp.whoami() AS id;
        GRANT SELECT ON ${view} TO PUBLIC;
        ${write};
        DROP VIEW ${view}`);
    }
    assert.deepEqual(ranAs, []);
  });

  test('the operator is told if anyone may create on the search path', async () => {
    assert.doesNotMatch(app.server.log, /REVOKE CREATE/);
    await app.db.query('GRANT CREATE ON SCHEMA public TO PUBLIC');
    await app.server.logged(/warn.*REVOKE CREATE ON SCHEMA public FROM PUBLIC/i);
  });
});
