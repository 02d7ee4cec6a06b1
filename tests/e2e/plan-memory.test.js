// What clients' queries leave behind in PostgreSQL's backends.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, openTable, withServer } from '../support/index.js';

const schema = `
  ${openTable('docs', 'id int PRIMARY KEY, doc jsonb')}
  CREATE VIEW kept AS SELECT sum(length(statement)) AS bytes FROM pg_prepared_statements;
  GRANT SELECT ON kept TO authenticated`;

const env = { ROWCAST_TABLES: 'docs, kept', ROWCAST_POOL_SIZE: '1' };

withServer('prepared statements', { schema, env }, (app) => {
  test('long queries do not pile up', async () => {
    const client = await app.connect(alice);
    for (let n = 0; n < 12; n++) {
      const docs = await client.subscribe(`docs?doc->>${'k'.repeat(400_000)}${n}=eq.x`);
      await docs.unsubscribe();
    }
    const { json } = await app.server.rest('GET', 'kept', { as: alice });
    assert.ok(json[0].bytes < 2.5e6, `${json[0].bytes} bytes are kept`);
  });
});
