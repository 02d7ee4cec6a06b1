// On PostgreSQL 14 anyone may create objects in `public`. None of them may run with the feed's rights.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Feed, SOURCES, apply, assertSameRows, changesIn, parseEvents, toasted } from '../support/feed.js';
import { createDatabase, runRowcast } from '../support/index.js';

// The check names a function without its schema, so writing rows needs the login's own path.
const schema = `
  CREATE EXTENSION citext; CREATE EXTENSION hstore;
  CREATE DOMAIN email AS citext; CREATE TYPE mood AS ENUM ('sad', 'glad');
  CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1';
  CREATE FUNCTION is_valid(int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN $1 >= one(); END';
  CREATE TABLE items (who email, mood mood, code varchar(9), n int CHECK (is_valid(n)), list int[],
                      tags hstore, about regclass, body text, PRIMARY KEY (who, mood, code));
  CREATE TABLE notes (who email, mood mood, code varchar, FOREIGN KEY (who, mood, code) REFERENCES items);
  GRANT CREATE ON SCHEMA public TO PUBLIC`;

// Each is a closer match than the function or operator that is meant.
const FUNCTIONS = `to_json(items) to_json(name) to_json(int[]) to_jsonb(int) unnest(oid[]) unnest(text[])
  unnest(int2[]) format(text,name,name) format(text,regclass) quote_ident(name) hashtext(name)
  json_build_object(text,json) array_agg(text) concat(oid,text,xid)`;
const OPERANDS = ['email,citext', 'email,email', 'mood,mood', 'varchar,varchar', 'oid,int', 'regclass,oid'];

async function lay(db) {
  const trap = (signature) => `CREATE FUNCTION ${signature} RETURNS bool LANGUAGE plpgsql
                               AS $$ BEGIN RAISE 'hijacked by ${signature}'; END $$;`;
  const operators = (operands) => {
    const [left, right] = operands.split(',');
    const create = (name) => `CREATE OPERATOR ${name} (LEFTARG = ${left}, RIGHTARG = ${right}, FUNCTION = trap);`;
    return trap(`trap(${operands})`) + ['=', '>', '>=', '<='].map(create).join('');
  };
  const traps = [...FUNCTIONS.split(/\s+/).map(trap), ...OPERANDS.map(operators)];
  await db.query(`SET LOCAL ROLE anon; ${traps.join('')}`);
}

for (const source of SOURCES) {
  test(`the ${source} feed, apply and uninstall run no function of another user`, async (t) => {
    const [db, copy] = [await createDatabase({ schema }), await createDatabase({ schema })];
    for (const side of [db, copy]) {
      t.after(() => side.close());
      await lay(side);
    }
    // More than a chunk, in an order that differs from that of text in each column but the last.
    await db.query(`
      INSERT INTO items SELECT who, mood::mood, code, 1, '{1}', 'a=>1', 'items'
      FROM (VALUES ('a'), ('B')) w (who), (VALUES ('sad'), ('glad')) m (mood), generate_series(1, 600) code;
      ALTER TABLE items REPLICA IDENTITY FULL`);
    const feed = new Feed(db, source, 'items');
    const snapshot = await feed.text();
    await db.query(`UPDATE items SET n = 2, body = ${toasted(1)} WHERE code::text = '7';
                    DELETE FROM items WHERE code::text = '8'`);
    const changes = await feed.text();
    const events = changesIn(parseEvents(snapshot + changes));
    assert.equal(events.length, 2400 + 8);
    assert.ok(events.every(({ before, after }) => (after ?? before).about === 'public.items'));
    assert.equal((await feed.listed()).state, 'stopped');

    const asReplica = copy.urlFor({ user: 'postgres' });
    await apply(asReplica, snapshot + changes);
    await apply(asReplica, changes, '--revert');
    await apply(db.urlFor({ user: 'postgres' }), changes, '--revert');
    const { code, stderr } = await runRowcast(['uninstall', '--purge'], { env: feed.env });
    assert.equal(code, 0, stderr);
    for (const side of [db, copy]) await side.query('DROP FUNCTION public.to_json(items)');
    await assertSameRows(copy, db, 'items');
  });
}
