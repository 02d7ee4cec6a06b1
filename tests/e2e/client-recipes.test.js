// Runs the SQL, settings and code of docs/recipes.md as they are printed.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import { test } from 'node:test';
import WebSocket from 'ws';
import {
  alice,
  eventually,
  signToken,
  signingKey,
  startServer,
  tempDir,
  withServer,
} from '../support/index.js';
import {
  codeBlocks,
  follow,
  importSource,
  libraryClients,
  supabaseFor,
} from '../support/library.js';

const recipe = (title) => codeBlocks('docs/recipes.md', `## ${title}`, '\n## ');
const chat = recipe('Chat with scroll-back');
const outside = recipe('Tokens from an outside identity provider');

withServer(
  'recipes',
  { schema: chat.sql, env: { ROWCAST_TABLES: 'messages' } },
  (app) => {
    const open = libraryClients();
    const connect = (claims) => open(app.server.url, { token: signToken(claims) });

    test('chat with scroll-back', async () => {
      const post = (count) =>
        app.db.query(`INSERT INTO messages (room_id, body)
                    SELECT n % 2, 'hello' FROM generate_series(1, ${2 * count}) n`);
      const { openChat } = await importSource(chat.js);
      let shown;
      const draw = (messages) => (shown = messages);
      const showsNewest = (count) =>
        eventually(async () => {
          const all = await app.db.selectAs(
            alice,
            'SELECT * FROM messages WHERE room_id = 1 ORDER BY id',
          );
          assert.equal(shown.length, count);
          assert.deepEqual(shown, all.slice(-count));
        });

      await post(120);
      const room = openChat({
        rowcast: connect(alice),
        db: supabaseFor(app.server, alice),
        room: 1,
        draw,
      });
      await room.loadOlder();
      await showsNewest(50);
      await post(5);
      await Promise.all([room.loadOlder(), room.loadOlder()]);
      await showsNewest(105);
      await app.db.query(`DELETE FROM messages WHERE id IN (51, 201);
                        UPDATE messages SET body = 'edited' WHERE id = 53`);
      await showsNewest(103);
      assert.deepEqual([await room.loadOlder(), await room.loadOlder()], [true, false]);
      await showsNewest(123);
      room.close();
    });

    test('tokens from an outside identity provider', async (t) => {
      const key = signingKey('RS256', 'first');
      const keys = http.createServer((_, response) =>
        response.end(JSON.stringify({ keys: [key.jwk] })),
      );
      await once(keys.listen(0, '127.0.0.1').unref(), 'listening');
      const config = `${tempDir()}/rowcast.conf`;
      const local = `http://127.0.0.1:${keys.address().port}/.well-known`;
      fs.writeFileSync(config, outside.ini.replace('https://id.example.com/.well-known', local));
      await app.db.query(`${outside.sql}
      INSERT INTO notes (author, shared_with_org, body)
      VALUES ('idp|1', 'acme', 'shared'), ('idp|1', NULL, 'private')`);
      const env = { ROWCAST_TABLES: 'notes', ROWCAST_JWT_SECRET: '' };
      const server = await startServer(app.db, env, { args: ['--config', config] });

      let user, userChanged;
      const standard = { iss: 'https://id.example.com/', aud: 'my-app', role: undefined };
      const provider = {
        getToken: async () => user && key.sign({ ...standard, ...user }),
        onUserChanged: (listener) => (userChanged = listener),
      };
      globalThis.WebSocket = WebSocket;
      const rowcast = (await importSource(outside.js)).connect(server.url, provider);
      t.after(() => rowcast.close() ?? server.stop());
      const notes = follow(rowcast, 'notes?select=body');
      for (const [claims, status, rows] of [
        [{ sub: 'idp|1' }, 'live', [{ body: 'shared' }, { body: 'private' }]],
        [{ sub: 'idp|2', org_id: 'acme' }, 'live', [{ body: 'shared' }]],
        [{ sub: 'idp|1', aud: 'another-app' }, 'error', []],
        [{ sub: 'idp|3' }, 'live', []],
        [null, 'error', []],
      ]) {
        user = claims;
        await userChanged();
        await notes.becomes(status, rows);
      }
    });
  },
);
