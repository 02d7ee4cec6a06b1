// What users install: the .deb, `cmake --install`, and the packed client, outside the checkout.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { before, describe, test } from 'node:test';
import { gunzipSync } from 'node:zlib';
import {
  Child,
  JWT_SECRET,
  ROOT,
  ROWCAST_BIN,
  alice,
  createDatabase,
  freePort,
  run,
  signToken,
  tempDir,
  until,
} from '../support/index.js';

const BUILD = path.dirname(ROWCAST_BIN);

/** An application in TypeScript. Each @ts-expect-error fails the build if types were lost. */
const APPLICATION = `
  import { PostgrestClient } from '@supabase/postgrest-js';
  import { Rowcast } from 'rowcast';
  import type { useLiveQuery } from 'rowcast/react';

  type Todos = { Row: { id: number; title: string }; Insert: {}; Update: {}; Relationships: [] };
  type Schema = { public: { Tables: { todos: Todos }; Views: {}; Functions: {} } };

  export function main(address: string, token: string, WebSocket: new (url: string) => unknown) {
    const rowcast = new Rowcast(address, { token, WebSocket, maxBackoffMs: 100 });
    const query = new PostgrestClient<Schema>(address).from('todos').select('title');
    rowcast.subscribe(query, ({ rows, status }) => {
      console.log(status, rows.map((row) => row.title.toUpperCase()).join());
      // @ts-expect-error: the column is not selected
      rows[0]?.id;
      if (rows.length > 0) rowcast.close();
    });
    // @ts-expect-error: the column is not selected
    return (hook: typeof useLiveQuery) => hook(rowcast, query).rows[0].id;
  }`;

describe('packages', () => {
  const app = tempDir();
  const read = (file) => fs.readFileSync(file, 'utf8');

  before(async () => {
    // Other test files are using client/dist, so it is packed as it is.
    await run('npm', ['pack', '--ignore-scripts', `${ROOT}/client`], { cwd: app });
    fs.writeFileSync(`${app}/package.json`, '{"type": "module"}');
    const [tarball] = fs.readdirSync(app).filter((name) => name.endsWith('.tgz'));
    await run('npm', ['install', '--offline', '--no-audit', `./${tarball}`], { cwd: app });
    assert.deepEqual(
      fs.readdirSync(`${app}/node_modules`).filter((name) => name[0] !== '.'),
      ['rowcast'],
    );
    for (const name of ['@supabase', 'ws'])
      fs.symlinkSync(`${ROOT}/node_modules/${name}`, `${app}/node_modules/${name}`);
    fs.writeFileSync(`${app}/app.ts`, APPLICATION);
    const options = ['--strict', '--skipLibCheck', '--module', 'nodenext', '--target', 'es2022'];
    await run(`${ROOT}/node_modules/.bin/tsc`, [...options, 'app.ts'], { cwd: app });
  });

  async function assertServesPackedClient(prefix) {
    const db = await createDatabase({
      schema:
        'CREATE TABLE todos (id int PRIMARY KEY, title text); GRANT SELECT ON todos TO authenticated',
    });
    const listen = `127.0.0.1:${await freePort()}`;
    const env = {
      DATABASE_URL: db.url,
      ROWCAST_TABLES: 'todos',
      ROWCAST_JWT_SECRET: JWT_SECRET,
      ROWCAST_LISTEN: listen,
    };
    const args = ['serve', '--config', `${prefix}/share/rowcast/rowcast.conf`];
    const server = new Child(`${prefix}/bin/rowcast`, args, { env, cwd: '/' });
    const start = `import { main } from './app.js'; import WebSocket from 'ws';
                   main('http://${listen}', '${signToken(alice)}', WebSocket)`;
    const client = new Child(process.execPath, ['--input-type=module', '--eval', start], {
      cwd: app,
    });
    await until(
      () => server.assertRunning() ?? client.assertRunning() ?? client.stdout.includes('live'),
    );
    await db.query(`INSERT INTO todos VALUES (1, 'milk')`);
    assert.equal((await client.wait()).code, 0, 'close() lets Node exit');
    assert.match(client.stdout, /live MILK\n$/);
    assert.equal((await server.kill()).code, 0, server.stderr);
    await db.close();
  }

  test('cmake --install', async () => {
    const prefix = tempDir();
    await run('cmake', ['--install', BUILD, '--prefix', prefix]);
    assert.ok(
      read(`${prefix}/lib/systemd/system/rowcast.service`).includes(
        `"${prefix}/bin/rowcast" serve`,
      ),
    );
    const manual = String(gunzipSync(fs.readFileSync(`${prefix}/share/man/man1/rowcast.1.gz`)));
    for (const command of ['serve', 'watch', 'token', 'doctor', 'feed', 'apply', 'uninstall'])
      assert.ok(manual.includes(`\n.SS ${command}\n`), command);
    for (const [, setting] of read(`${prefix}/share/rowcast/rowcast.conf`).matchAll(/^#(\w+) =/gm))
      assert.ok(manual.includes(`.TP\n\\fB${setting}\\fR`), setting);
    await assertServesPackedClient(prefix);
  });

  test('the .deb', async () => {
    const folder = tempDir();
    await run('cpack', ['--config', `${BUILD}/CPackConfig.cmake`, '-B', folder], { cwd: folder });
    const deb = `${folder}/${fs.readdirSync(folder).find((name) => name.endsWith('.deb'))}`;
    const field = (name) => run('dpkg-deb', ['--field', deb, name]);
    const depends = await field('Depends');
    for (const name of ['libpq5', 'libjansson4', 'libwebsockets-evlib-ev'])
      assert.ok(depends.includes(name), depends);
    assert.equal(
      (await field('Version')).trim(),
      JSON.parse(read(`${ROOT}/client/package.json`)).version,
    );
    await run('dpkg-deb', ['--extract', deb, folder]);
    assert.match(
      read(`${folder}/usr/lib/systemd/system/rowcast.service`),
      /"\/usr\/bin\/rowcast" serve/,
    );
    await assertServesPackedClient(`${folder}/usr`);
  });
});
