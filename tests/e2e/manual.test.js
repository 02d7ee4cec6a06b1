// The manual: its tutorial is followed as printed, and its links lead somewhere.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { launchBrowser } from '../support/browser.js';
import {
  Child,
  ROOT,
  ROWCAST_BIN,
  defaultCluster,
  eventually,
  freePort,
  pgProgram,
  tempDir,
  until,
} from '../support/index.js';

const CODE_BLOCK = /^```(\w*)\n(.*?)^```$/gms;

/** A reader's shell, in a folder that stands for the checkout. It ends at the first failure. */
function openShell(cluster, address) {
  const cwd = tempDir();
  fs.symlinkSync(`${ROOT}/client`, `${cwd}/client`);

  // The server must not outlive a shell that has failed.
  const program = `#!/bin/sh\nexec setpriv --pdeathsig=SIGKILL '${ROWCAST_BIN}' "$@"\n`;
  fs.writeFileSync(`${cwd}/rowcast`, program, { mode: 0o755 });
  fs.writeFileSync(`${cwd}/psqlrc`, '\\set ON_ERROR_STOP on\n');

  const env = {
    PATH: [cwd, path.dirname(pgProgram('psql')), process.env.PATH].join(':'),
    PSQLRC: `${cwd}/psqlrc`,
    PGHOST: '127.0.0.1',
    PGPORT: cluster.port,
    PGUSER: 'postgres',
    ROWCAST_LISTEN: address,
  };
  return new Child('bash', ['-e', '-o', 'pipefail'], { cwd, env });
}

/** Runs commands in that shell, and gives their output. */
async function type(shell, commands) {
  shell.stdout = '';
  shell.process.stdin.write(`${commands}\necho FINISHED\n`);
  await until(() => shell.stdout.endsWith('FINISHED\n') || shell.assertRunning(), commands);
  return shell.stdout.replace(/FINISHED\n$/, '');
}

test('the tutorial ends at a page whose rows have vanished', async (t) => {
  const cluster = await defaultCluster();
  await cluster.query('DROP ROLE authenticated');
  const address = `127.0.0.1:${await freePort()}`;
  const shell = openShell(cluster, address);
  const browser = await launchBrowser();
  t.after(() => browser.close());
  const page = await browser.newPage();

  const tutorial = fs
    .readFileSync(`${ROOT}/docs/tutorial.md`, 'utf8')
    .replace('127.0.0.1:4000', address)
    .replace('@localhost/', `@127.0.0.1:${cluster.port}/`);
  const shown = [];
  let output;

  // What a reader does at each kind of instruction.
  const steps = {
    async '^```sh\n(.*?)^```'(commands) {
      output = await type(shell, commands);
    },
    async '^```console\n(.*?)^```'(transcript) {
      const commands = transcript.match(/(?<=^\$ ).*/gm).join('\n');
      assert.equal(await type(shell, commands), transcript.replace(/^\$ .*\n/gm, ''));
    },
    'When the log says `(.*?)`': (line) =>
      until(() => shell.stderr.includes(line) || shell.assertRunning(), line),
    'Open the printed (address)': () => page.goto(output.trim()),
    async 'The page shows `(.*?)`'(text) {
      await eventually(async () => assert.equal((await page.innerText('body')).trim(), text));
      shown.push(text);
    },
    'Stop the server with `(.*?)`': (command) => type(shell, `${command}; wait $!`),
  };
  const instructions = new RegExp(Object.keys(steps).join('|'), 'gms');
  for (const [, ...groups] of tutorial.matchAll(instructions)) {
    const kind = groups.findIndex((group) => group !== undefined);
    await Object.values(steps)[kind](groups[kind]);
  }

  assert.deepEqual(shown, ['live: Logo', 'live: Logo, Poster', 'live:']);
  assert.doesNotMatch(shell.stderr, /Sanitizer|runtime error:/);
});

const prose = (file) => fs.readFileSync(file, 'utf8').replace(CODE_BLOCK, '');

/** The anchors that GitHub gives to a page's headings. */
function anchors(file) {
  const headings = prose(file).toLowerCase().match(/(?<=^#+ ).*/gm);
  return headings.map((heading) => heading.replace(/[^\w -]/g, '').replaceAll(' ', '-'));
}

/** A page's relative links, each as `{ link, target, anchor }`. */
function links(file) {
  return [...prose(file).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].map(
    ([link, name, anchor]) => ({
      link: `${path.relative(ROOT, file)}: ${link}`,
      target: name ? path.resolve(path.dirname(file), name) : file,
      anchor,
    }),
  );
}

const pages = fs
  .readdirSync(`${ROOT}/docs`)
  .filter((name) => name.endsWith('.md'))
  .map((name) => path.join(ROOT, 'docs', name));

test('every relative link and anchor resolves', () => {
  const others = ['README.md', 'CHANGELOG.md', 'client/README.md', 'tests/README.md'];
  const all = [...pages, ...others.map((name) => path.join(ROOT, name))].flatMap(links);
  const broken = all.filter(
    ({ target, anchor }) => !fs.existsSync(target) || (anchor && !anchors(target).includes(anchor)),
  );

  assert.ok(all.length > 100);
  assert.deepEqual(
    broken.map(({ link }) => link),
    [],
  );
});

test('the README leads to every page', () => {
  const targets = links(path.join(ROOT, 'README.md')).map(({ target }) => target);
  assert.deepEqual(
    pages.filter((page) => !targets.includes(page)),
    [],
  );
});
