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
  bob,
  createDatabase,
  eventually,
  freePort,
  run,
  startProxy,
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

  get inspector() {
    return this.stdout.match(/inspector is at (\S+)\./)[1];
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

  async function visit(t, address, options) {
    const page = await browser.newPage(options);
    t.after(async () => {
      const folder = process.env.ROWCAST_SCREENSHOTS;
      if (folder) await page.screenshot({ path: `${folder}/${t.name.replace(/\W+/g, '-')}.png` });
      await page.close();
    });
    await page.goto(address);
    return page;
  }

  describe('with the sample board', () => {
    const TEAM = ['Write the announcement', 'Record a short video', 'Draw the logo', 'Pick a name'];
    const FOX = ["Plan Owl's surprise party"];
    const OWL = ['Ask for night shifts', 'Return the library books'];
    let demo, address;
    before(async () => (address = await (demo = await Demo.start()).address()));

    test('each user sees who is online and typing, while they are in the team', async (t) => {
      const page = await visit(t, address);
      const [fox, owl] = ['Fox', 'Owl'].map((name) => page.getByRole('region', { name }));
      await holds(page.locator('.online'), ['Owl is online', 'Fox is online']);
      await owl.getByLabel('New card').fill('Hm');
      await holds(fox.locator('.online'), ['Owl is typing…']);
      await owl.getByLabel('New card').fill('');

      await fox.getByRole('button', { name: 'Remove Owl from the team' }).click();
      await holds(page.locator('.online'), ['', '']);
      await fox.getByRole('button', { name: 'Add Owl to the team' }).click();
      await holds(page.locator('.online'), ['Owl is online', 'Fox is online']);
    });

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

    test('a double click or a second Enter does one thing, and typing goes on', async (t) => {
      const page = await visit(t, `${address}?user=fox`);
      const titles = page.locator('.title');
      const field = page.getByLabel('New card');
      const writes = [];
      let release;
      const gate = new Promise((resolve) => (release = resolve));
      await page.route('**/rest/v1/**', async (route) => {
        writes.push(route.request().method());
        await gate;
        await route.continue();
      });
      await holds(titles, [...TEAM, ...FOX]);

      await field.fill('One');
      await field.press('Enter');
      await field.press('Enter');
      await field.pressSequentially('Two');
      release();
      await holds(titles, [...TEAM, ...FOX, 'One']);
      assert.equal(await field.inputValue(), 'Two');
      await field.press('Enter');
      await holds(titles, [...TEAM, ...FOX, 'One', 'Two']);

      // The second click comes when the next card has moved under the pointer.
      const cross = (title) => page.locator('.card', { hasText: title }).getByLabel('Delete');
      await cross('One').click();
      await holds(titles, [...TEAM, ...FOX, 'Two']);
      await page.mouse.down({ clickCount: 2 });
      await page.mouse.up({ clickCount: 2 });

      await page.getByRole('button', { name: 'Remove Owl' }).focus();
      await page.keyboard.press('Enter');
      await page.keyboard.press('Enter');
      await page.getByRole('button', { name: 'Add Owl' }).dblclick();
      await page.getByRole('button', { name: 'Remove Owl' }).waitFor();
      await cross('Two').click();
      await holds(titles, [...TEAM, ...FOX]);
      assert.deepEqual(writes, ['POST', 'POST', 'DELETE', 'DELETE', 'POST', 'DELETE']);
    });

    test('the focus follows a card that the keyboard moves', async (t) => {
      const page = await visit(t, `${address}?user=fox`);
      const focusedIn = (lane) => page.locator(`[data-lane=${lane}] .card:focus-within .title`);
      await page.locator('.card', { hasText: TEAM[0] }).getByLabel('Move on').focus();
      for (const lane of ['doing', 'done']) {
        await page.keyboard.press('Enter');
        await holds(focusedIn(lane), [TEAM[0]]);
      }
    });

    test('a phone that loses the server says so in view, in plain words', async (t) => {
      const proxy = await startProxy(Number(new URL(address).port));
      t.after(() => proxy.close());
      const viewport = { width: 360, height: 640 };
      const page = await visit(t, `http://127.0.0.1:${proxy.port}/?user=owl`, { viewport });
      await holds(page.locator('.title'), [...TEAM, ...OWL]);
      await page.getByLabel('New card').fill('Not lost');
      proxy.refuse();
      await page.keyboard.press('Enter');

      for (const words of ['may be out of date', 'may not have been saved']) {
        await eventually(async () => {
          const { y, height } = await page.getByText(words).boundingBox();
          assert.ok(y >= 0 && y + height <= viewport.height);
        });
      }
      assert.ok((await page.evaluate('scrollY')) > 0);
      assert.equal(await page.getByLabel('New card').inputValue(), 'Not lost');
      assert.doesNotMatch(await page.locator('body').innerText(), /fetch|ws:|TypeError/);
    });

    test('the printed token works in the inspector', async (t) => {
      const page = await visit(t, demo.inspector);
      await page.getByLabel('Token').fill(demo.stdout.match(/eyJ\S+/)[0]);
      await page.getByLabel('Query').fill('cards?select=title');
      await page.getByRole('button', { name: 'Watch' }).click();
      await holds(page.locator('#rows td'), [...TEAM, ...FOX]);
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
    async function explore(t, schema, settings) {
      const db = await createDatabase({ schema });
      t.after(() => db.close());
      const demo = await Demo.start({ DATABASE_URL: db.url, ...settings });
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
      assert.equal(await page.locator('.notice').isVisible(), false);

      const watch = async (label, text) => {
        await page.getByLabel(label).fill(text);
        await page.keyboard.press('Enter');
      };
      for (const [claims, status] of [
        [bob.sub, 'live'],
        ['42', 'error'], // no uuid
        ['{"sub": ', 'error'],
      ]) {
        await watch('claims', alice.sub);
        await page.getByText(`for ${alice.sub}`).waitFor();
        await watch('claims', claims);
        await db.query(`UPDATE "My notes" SET body = body || '!'`);
        await holds(page.locator('.status'), [status]);
        await holds(page.locator('td'), []);
        assert.equal(await page.locator('.problem').isVisible(), status === 'error');
      }

      await watch('claims', alice.sub);
      await watch('Query', 'select * from notes');
      await page.getByText('a query is not SQL').waitFor();
      await watch('Query', '"My notes"?order=body desc');
      await page.getByText('order=body.desc').waitFor();

      // Another run on the same port has another secret, and the tab keeps its query.
      await watch('Query', '"My notes"?select=owner');
      await demo.pressCtrlC();
      const settings = { DATABASE_URL: db.url, ROWCAST_LISTEN: new URL(page.url()).host };
      const next = await Demo.start(settings);
      await page.getByText('an earlier run of the demo').waitFor();
      await page.goto(await next.address());
      await holds(page.locator('td'), [alice.sub]);
      await page.reload();
      await holds(page.locator('td'), [alice.sub]);
      await next.pressCtrlC();
    });

    test('is useful on a database with no policies and no client role', async (t) => {
      const { cluster } = await createDatabase();
      await cluster.query('REVOKE authenticated FROM app_owner');
      const { db, demo, page } = await explore(t, 'CREATE TABLE plain (id int PRIMARY KEY)');
      await db.query('INSERT INTO plain VALUES (7)');
      await holds(page.locator('td'), ['7']);
      await demo.pressCtrlC();
    });

    test('says on both pages when the login bypasses the policies', async (t) => {
      const { db, demo, page } = await explore(
        t,
        `CREATE TABLE notes (id int PRIMARY KEY);
         ALTER TABLE notes ENABLE ROW LEVEL SECURITY`,
        { ROWCAST_ROLES: 'app_owner' },
      );
      await db.query('INSERT INTO notes VALUES (7)');
      await holds(page.locator('td'), ['7']);
      await page.getByText('Policies do not apply to the role app_owner on notes').waitFor();
      const inspector = await browser.newPage();
      await inspector.goto(demo.inspector);
      await inspector.getByText('bypassed by app_owner').waitFor();
      await inspector.close();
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
