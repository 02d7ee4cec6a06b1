// scripts/demo and its pages, in Chromium.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { after, before, describe, test } from 'node:test';
import { launchBrowser } from '../support/browser.js';
import {
  Child,
  ROOT,
  ROWCAST_BIN,
  alice,
  createDatabase,
  eventually,
  freePort,
  run,
  tempDir,
  until,
} from '../support/index.js';

/** The demo in a process group of its own, as in a terminal, with a folder of its own to write to. */
class Demo extends Child {
  static async start(settings) {
    const folder = tempDir();
    fs.chmodSync(folder, 0o755);
    const { PATH, ROWCAST_PG_BIN, ROWCAST_PG_VERSION } = process.env;
    const env = {
      ...{ PATH, ROWCAST_PG_BIN, ROWCAST_PG_VERSION, ROWCAST_BIN, TMPDIR: folder },
      ROWCAST_LISTEN: `127.0.0.1:${await freePort()}`,
      ...settings,
    };
    const demo = new Demo('setsid', [`${ROOT}/scripts/demo`], { env, lastSignal: 'SIGTERM' });
    return Object.assign(demo, { folder });
  }

  async address() {
    await until(() => this.assertRunning() ?? this.stdout.includes('Ctrl-C'));
    return this.stdout.match(/Open (\S+)/)[1];
  }

  async pressCtrlC() {
    process.kill(-this.pid, 'SIGINT');
    assert.ok([0, 130].includes((await this.wait()).code), this.stderr);
    assert.deepEqual(fs.readdirSync(this.folder), []);
  }
}

const holds = (locator, texts) =>
  eventually(async () => assert.deepEqual((await locator.allTextContents()).sort(), texts.sort()));

describe('scripts/demo', () => {
  let browser;
  before(async () => (browser = await launchBrowser()));
  after(() => browser?.close());

  async function visit(t, address) {
    const page = await browser.newPage();
    t.after(() => page.close());
    await page.goto(address);
    return page;
  }

  describe('with the sample board', () => {
    const TEAM = ['Write the announcement', 'Record a short video', 'Draw the logo', 'Pick a name'];
    const FOX = ["Plan Owl's surprise party"];
    const OWL = ['Ask for night shifts', 'Return the library books'];
    let demo, address;
    before(async () => (address = await (demo = await Demo.start()).address()));

    test('buttons write, and removing a member takes cards away', async (t) => {
      const page = await visit(t, address);
      const [fox, owl] = ['Fox', 'Owl'].map((name) => page.getByRole('region', { name }));
      const click = (within, name) => within.getByRole('button', { name, exact: true }).click();
      await holds(fox.locator('.title'), [...TEAM, ...FOX]);
      await holds(owl.locator('.title'), [...TEAM, ...OWL]);

      await click(fox, 'Remove Owl from the team');
      await holds(owl.locator('.title'), [...OWL]);
      await owl.getByLabel('New card').fill('Let me in');
      await click(owl, 'Add for the team');
      await owl.getByText(/row-level security/).waitFor();
      await click(fox, 'Add Owl to the team');
      await holds(owl.locator('.title'), [...TEAM, ...OWL]);

      const title = '<b>Tea & cake</b>';
      const card = owl.locator('.card', { hasText: title });
      await owl.getByLabel('New card').fill(title);
      await click(owl, 'Add privately');
      await click(card, 'Private');
      await holds(fox.locator('.title'), [...TEAM, ...FOX, title]);
      await click(card, 'Move on');
      await fox.locator('[data-lane=doing]').getByText(title).waitFor();
      await click(card, 'Delete');
      await holds(fox.locator('.title'), [...TEAM, ...FOX]);
    });

    test("the printed psql line reaches two users' windows, each as its policy allows", async (t) => {
      const [fox, owl] = [
        await visit(t, `${address}?user=fox`),
        await visit(t, `${address}?user=owl`),
      ];
      await holds(fox.locator('.title'), [...TEAM, ...FOX]);
      await holds(owl.locator('.title'), [...TEAM, ...OWL]);
      const line = demo.stdout.match(/\S*psql postgres.*/)[0];
      await run('sh', ['-c', line.replace("'launch', 'Hello", "NULL, 'Secret")]);
      await run('sh', ['-c', line]);
      await holds(fox.locator('.title'), [...TEAM, ...FOX, 'Secret from psql', 'Hello from psql']);
      await holds(owl.locator('.title'), [...TEAM, ...OWL, 'Hello from psql']);
    });

    test('Ctrl-C leaves nothing running', async () => {
      const [cluster] = fs.readdirSync(demo.folder).filter((name) => name.includes('postgres'));
      const postgres = parseInt(fs.readFileSync(`${demo.folder}/${cluster}/data/postmaster.pid`));
      await demo.pressCtrlC();
      await assert.rejects(fetch(address));
      await eventually(() => assert.throws(() => process.kill(postgres, 0), { code: 'ESRCH' }));
    });
  });

  describe('with DATABASE_URL', () => {
    async function explore(t, schema) {
      const db = await createDatabase({ schema });
      t.after(() => db.close());
      const demo = await Demo.start({ DATABASE_URL: db.url });
      return { db, demo, page: await visit(t, await demo.address()) };
    }

    test('shows tables with policies as any user, and adds no table', async (t) => {
      const { db, demo, page } = await explore(
        t,
        `
        CREATE TABLE unguarded (id int PRIMARY KEY);
        CREATE TABLE "My notes" (body text PRIMARY KEY, owner uuid DEFAULT '${alice.sub}');
        ALTER TABLE "My notes" ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON "My notes" USING (owner = auth.uid());
        GRANT SELECT ON "My notes" TO authenticated`,
      );
      await holds(page.locator('nav button'), ['"My notes"']);
      await page.getByText('No rows.').waitFor();
      await page.getByLabel('claims').fill(JSON.stringify(alice));
      await page.getByRole('button', { name: 'Watch' }).click();
      await db.query(`INSERT INTO "My notes" VALUES ('<i>hello</i>')`);
      await holds(page.locator('td'), ['<i>hello</i>', alice.sub]);
      assert.equal(
        await db.value(`SELECT count(*)::int FROM pg_tables WHERE schemaname = 'public'`),
        2,
      );
      await demo.pressCtrlC();
    });

    test('is useful on a database with no policies and no client role', async (t) => {
      const { cluster } = await createDatabase();
      await cluster.query('REVOKE authenticated FROM app_owner');
      const { db, demo, page } = await explore(t, 'CREATE TABLE plain (id int PRIMARY KEY)');
      await db.query('INSERT INTO plain VALUES (7)');
      await holds(page.locator('td'), ['7']);
      await demo.pressCtrlC();
    });

    test('says so when the database cannot be reached', async () => {
      const demo = await Demo.start({
        DATABASE_URL: `postgres://127.0.0.1:${await freePort()}/app`,
      });
      const { code, stderr } = await demo.wait();
      assert.equal(code, 1);
      assert.match(stderr, /Check DATABASE_URL/);
    });
  });
});
