// The program's front door: help, exit codes, settings and `token`. None of it needs a database.
import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { JWT_SECRET, ROOT, runRowcast, tempDir } from '../support/index.js';

const read = (file) => fs.readFileSync(`${ROOT}/${file}`, 'utf8');
const output = async (...args) => (await runRowcast(args)).stdout;
const COMMANDS = ['serve', 'watch', 'token', 'doctor', 'feed', 'apply', 'uninstall', 'settings'];

describe('help', () => {
  test('--version and --help go to standard output', async () => {
    assert.match(await output('--version'), /^rowcast \d+\.\d+\.\d+\n$/);
    const { code, stdout, stderr } = await runRowcast(['--help']);
    assert.deepEqual([code, stderr], [0, '']);
    for (const command of COMMANDS) assert.match(stdout, new RegExp(`^  ${command} `, 'm'));
    assert.match(stdout, /ROWCAST_LISTEN +127\.0\.0\.1:4000/);
  });

  test('each command has help, even under bad settings, and is in the manual', async () => {
    for (const command of COMMANDS) {
      const { code, stdout } = await runRowcast([command, '--help'], {
        env: { REALTIME_CDC: '?' },
      });
      assert.equal(code, 0);
      assert.match(stdout, new RegExp(`Usage: rowcast ${command}`));
      assert.ok(read('docs/commands.md').includes(`rowcast ${command}`), command);
    }
  });
});

describe('usage and settings errors exit with 2 and name the remedy', () => {
  const served = { DATABASE_URL: 'postgres://127.0.0.1:1/none', ROWCAST_TABLES: 'todos' };
  const keys = { ...served, ROWCAST_JWT_AUDIENCE: 'app' };
  const cases = [
    [[], {}, /needs a command.*--help/],
    [['serv'], {}, /did you mean serve\?/],
    [['watch'], {}, /watch needs one QUERY/],
    [['watch', 'a', 'b'], {}, /takes no more than one QUERY/],
    [['watch', 'a', '--tokn=hunter2'], {}, /has no option --tokn \(did you mean --token\?\)/],
    [['watch', 'a', '--token'], {}, /needs a value after --token/],
    [['watch', 'a', '--once=yes'], {}, /takes no value after --once/],
    [['watch', 'a', '--url', 'postgres://u:hunter2@127.0.0.1/db'], {}, /--url is not an http/],
    [['serve', '--config'], {}, /--config needs a value/],
    [['--config=/no/such.conf', 'serve'], {}, /cannot read \/no\/such.conf/],
    [['serve'], {}, /DATABASE_URL is not set/],
    [['serve'], served, /set ROWCAST_JWT_SECRET or ROWCAST_JWKS/],
    [['serve'], { ...served, ROWCAST_JWT_SECRET: 'hunter2' }, /32 bytes or more/],
    [['serve'], { ...served, ROWCAST_JWKS: 'keys.json' }, /needs ROWCAST_JWT_AUDIENCE/],
    [['serve'], { ...keys, ROWCAST_JWKS: `${ROOT}/LICENSE` }, /ROWCAST_JWKS is not JSON/],
    [['serve'], { ...keys, ROWCAST_JWKS: 'a, b' }, /lists 2 and ROWCAST_JWT_ISSUER lists 0/],
    [['doctor'], { DATABASE_URL: 'postgres://u:hunter2/x@127.0.0.1/db' }, /percent-encoding/],
    [['apply', '--to', 'postgres://u:hunter2/x@127.0.0.1/db'], {}, /--to is not a PostgreSQL URL/],
    [['postgres://u:hunter2=@127.0.0.1/db'], {}, /there is no command postgres:/],
    [['serve', '--config', 'postgres://u:hunter2@127.0.0.1/db'], {}, /cannot read postgres:/],
    [['apply', '--to postgres://u:hunter2@127.0.0.1/db'], {}, /has no option --to postgres:/],
    [['token'], {}, /token needs ROWCAST_JWT_SECRET/],
    [['token', '--claims', '[]'], { ROWCAST_JWT_SECRET: JWT_SECRET }, /not a JSON object/],
    [['token', '--expires-in', '60'], { ROWCAST_JWT_SECRET: JWT_SECRET }, /with its unit/],
  ];
  for (const [args, env, expected] of cases) {
    test(expected.source, async () => {
      const { code, stdout, stderr } = await runRowcast(args, { env });
      assert.deepEqual([code, stdout], [2, '']);
      assert.match(stderr, expected);
      assert.doesNotMatch(stderr, /hunter2/);
    });
  }
});

describe('settings', () => {
  test('config/rowcast.conf is what `rowcast settings` prints', async () => {
    assert.equal(read('config/rowcast.conf'), await output('settings'));
  });

  test('docs/settings.md ends with what `rowcast settings --markdown` prints', async () => {
    const tables = await output('settings', '--markdown');
    assert.equal(read('docs/settings.md').slice(-tables.length), tables);
  });

  test('the example loads with every line switched on', async () => {
    const file = `${tempDir()}/all.conf`;
    fs.writeFileSync(file, read('config/rowcast.conf').replace(/^#(?=[A-Z])/gm, ''));
    const { code, stderr } = await runRowcast(['token', '--config', file], { env: { JWT_SECRET } });
    assert.deepEqual([code, stderr], [0, '']);
  });

  test('a misspelt variable gets the nearest name, in the log format chosen', async () => {
    const env = {
      ROWCAST_TABLE: 'a',
      ROWCAST_DATABASE_URL: 'hunter2',
      ROWCAST_BIN: 'x',
      ROWCAST_PG_BIN: 'x',
      ROWCAST_TOKEN: 'x',
      ROWCAST_LOG_FORMAT: 'json',
    };
    const { code, stderr } = await runRowcast(['settings'], { env });
    assert.equal(code, 0);
    const messages = stderr
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line).message);
    assert.deepEqual(messages.sort(), [
      'ROWCAST_DATABASE_URL is not a setting and has no effect (did you mean DATABASE_URL?)',
      'ROWCAST_TABLE is not a setting and has no effect (did you mean ROWCAST_TABLES?)',
    ]);
  });
});

describe('token', () => {
  async function sign(args, env) {
    const settings = { ROWCAST_JWT_SECRET: JWT_SECRET, ...env };
    const { stdout, stderr } = await runRowcast(['token', ...args], { env: settings });
    const [header, payload, signature] = stdout.trimEnd().split('.');
    const mac = createHmac('sha256', JWT_SECRET).update(`${header}.${payload}`);
    assert.equal(signature, mac.digest('base64url'));
    const text = Buffer.from(payload, 'base64url').toString();
    return { text, claims: JSON.parse(text), stderr };
  }

  test('it puts the role where ROWCAST_ROLE_CLAIM looks', async () => {
    for (const path of ['.role', 'a.role', 'realm_access.roles[1]', '."a b".c']) {
      const args = ['--role', 'stranger'];
      assert.match((await sign(args, { ROWCAST_ROLE_CLAIM: path })).stderr, /role "stranger"/);
    }
  });

  test("it carries what the server's settings ask for", async () => {
    const env = { ROWCAST_JWT_AUDIENCE: 'app', ROWCAST_JWT_ISSUER: 'me', ROWCAST_ROLES: 'a,b' };
    const { claims, stderr } = await sign(['--sub', 'x"y', '--expires-in', '2m'], env);
    const { iat, exp, ...rest } = claims;
    assert.deepEqual(rest, { sub: 'x"y', role: 'a', aud: 'app', iss: 'me' });
    assert.deepEqual([exp - iat, stderr], [120, '']);
  });

  test('--claims wins, and keeps every digit', async () => {
    const { text, stderr } = await sign(['--claims', ' {"n":9007199254740993,"role":"boss"}']);
    assert.match(text, /^\{"iat":\d+,"exp":\d+,"n":9007199254740993,"role":"boss"\}$/);
    assert.match(stderr, /refuses this token.*boss/);
  });
});
