// Tokens signed by Node's crypto, and keys from a file or from a provider on loopback.
import assert from 'node:assert/strict';
import crypto from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import { after, before, describe, test } from 'node:test';
import * as support from '../support/index.js';
import { listen, supabaseClient } from '../support/supabase.js';

const { alice, claimsOf, signToken, signingKey, startServer, until, withServer } = support;

const schema = `
  CREATE TABLE numbers (n numeric PRIMARY KEY);
  INSERT INTO numbers VALUES (123456789012345678901234567890), (123456789012345678901234567891);
  ALTER TABLE numbers ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON numbers USING (n = (auth.jwt() ->> 'n')::numeric);
  GRANT SELECT ON numbers TO authenticated`;
const claims = { ...alice, aud: 'app' };

/** `authenticated`, or the code of the error. */
async function answerTo(server, token) {
  const answer = await (await server.connect()).auth(claims, token);
  return answer.code ?? answer.type;
}

const rsa = support.keyPair('rsa', { modulusLength: 2048 });
const curve = (namedCurve) => support.keyPair('ec', { namedCurve });
const PAIRS = {
  ...Object.fromEntries(
    ['RS256', 'RS384', 'RS512', 'PS256', 'PS384', 'PS512'].map((a) => [a, rsa]),
  ),
  ES256: curve('P-256'),
  ES384: curve('P-384'),
  ES512: curve('P-521'),
  EdDSA: support.keyPair('ed25519'),
  Ed25519: support.keyPair('ed25519'),
};

function signWith(alg, { kid = alg, payload, key = PAIRS[alg].privateKey, dsaEncoding } = {}) {
  const parts = [JSON.stringify({ alg, kid }), payload ?? JSON.stringify(claimsOf(claims))];
  const text = parts.map((part) => Buffer.from(part).toString('base64url')).join('.');
  const hash = alg.startsWith('Ed') ? null : `sha${alg.slice(2)}`;
  const signature = crypto.sign(hash, Buffer.from(text), {
    key,
    dsaEncoding: dsaEncoding ?? 'ieee-p1363',
    ...(alg.startsWith('PS') && {
      padding: crypto.constants.RSA_PKCS1_PSS_PADDING,
      saltLength: crypto.constants.RSA_PSS_SALTLEN_DIGEST,
    }),
  });
  return `${text}.${signature.toString('base64url')}`;
}

function keyFile() {
  const file = `${support.tempDir()}/keys.json`;
  const jwk = ([alg, { publicKey }]) => ({ ...publicKey.export({ format: 'jwk' }), alg, kid: alg });
  fs.writeFileSync(file, JSON.stringify({ keys: Object.entries(PAIRS).map(jwk) }));
  return { ROWCAST_JWKS: file, ROWCAST_JWT_AUDIENCE: 'app' };
}

withServer('keys from a file, beside a secret', { schema, env: keyFile }, (app) => {
  test('every algorithm is accepted, with or without a key id', async () => {
    const tokens = [
      ...['HS256', 'HS384', 'HS512'].map((alg) => signToken(claims, { alg })),
      ...Object.keys(PAIRS).flatMap((alg) => [signWith(alg), signWith(alg, { kid: null })]),
    ];
    for (const token of tokens) assert.equal(await answerTo(app.server, token), 'authenticated');
  });

  test('the key, not the token, decides how it is verified', async () => {
    const pem = rsa.publicKey.export({ format: 'pem', type: 'spki' });
    const stranger = curve('P-256');
    const jwk = stranger.publicKey.export({ format: 'jwk' });
    const [header, payload] = signWith('ES256').split('.');
    const refused = {
      unsigned: signToken(claims, { alg: 'none' }),
      'public key as a secret': signToken(claims, { key: pem, kid: 'RS256' }),
      "not the key's algorithm": signWith('PS256', { kid: 'RS256' }),
      'another curve': signWith('ES256', { kid: 'ES384', key: PAIRS.ES384.privateKey }),
      'its own key': signToken(claims, { alg: 'ES256', key: stranger.privateKey, jwk }),
      'DER signature': signWith('ES256', { dsaEncoding: 'der' }),
      'zero signature': `${header}.${payload}.${Buffer.alloc(64).toString('base64url')}`,
      'another audience': signWith('RS256', { payload: '{"aud":"other"}' }),
    };
    for (const [why, token] of Object.entries(refused)) {
      assert.equal(await answerTo(app.server, token), 'invalid_token', why);
      assert.ok(!app.server.log.includes(token.split('.')[1]), why);
    }
  });

  test('policies see the claims digit for digit', async () => {
    const payload = '{"aud":"app","sub":"a","n":123456789012345678901234567891,"far":1e400}';
    const client = await app.connect();
    await client.auth(claims, signWith('ES256', { payload }));
    const { rows } = await client.subscribe('numbers');
    assert.deepEqual(rows, [{ n: support.digits('123456789012345678901234567891') }]);
  });
});

/** Answers with `keys`, or as `trouble` says: an HTTP status, or 'stall' until `release`. */
async function startProvider(keys) {
  const provider = { keys, fetches: 0, trouble: null, stalled: [] };
  const answer = (response) =>
    response.end(JSON.stringify({ keys: provider.keys.map((k) => k.jwk) }));
  const server = http.createServer((request, response) => {
    provider.fetches++;
    if (provider.trouble === 'stall') provider.stalled.push(response);
    else if (provider.trouble) response.writeHead(provider.trouble).end();
    else answer(response);
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return Object.assign(provider, {
    url: `http://127.0.0.1:${server.address().port}/keys?secret=hunter2`,
    release() {
      provider.trouble = null;
      provider.stalled.splice(0).forEach(answer);
    },
    close() {
      server.close();
      server.closeAllConnections();
    },
  });
}

describe('keys from a provider', () => {
  const [first, second, unknown] = ['first', 'second', 'unknown'].map((id) =>
    signingKey('ES256', id),
  );
  let db;
  before(async () => (db = await support.createDatabase({ schema })));
  after(() => db.close());

  function scenario(name, { env, trouble = null }, work) {
    test(name, async (t) => {
      const provider = Object.assign(await startProvider([first]), { trouble });
      const keys = { ROWCAST_JWKS: provider.url, ROWCAST_JWT_AUDIENCE: 'app', no_proxy: '*' };
      const server = await startServer(db, { ROWCAST_JWT_SECRET: '', ...keys, ...env });
      try {
        await work(provider, server, (key) => answerTo(server, key.sign(claims)), t);
        assert.doesNotMatch(server.log, /hunter2/);
      } finally {
        await server.stop();
        provider.close();
      }
    });
  }

  scenario(
    'a new key works at once, and unknown ones cause few fetches',
    {},
    async (provider, server, ask) => {
      assert.equal(await ask(first), 'authenticated');
      provider.keys = [second];
      assert.equal(
        (
          await server.rest('GET', 'numbers', {
            headers: { authorization: `Bearer ${second.sign(claims)}` },
          })
        ).status,
        200,
      );
      assert.equal(await ask(first), 'invalid_token');

      const startedAt = Date.now();
      for (let i = 0; i < 30; i++) assert.equal(await ask(unknown), 'invalid_token');
      assert.ok(provider.fetches <= 5 + (Date.now() - startedAt) / 5000, `${provider.fetches}`);
    },
  );

  scenario('a slow provider delays only those who need it', {}, async (provider, server, ask) => {
    assert.equal(await ask(first), 'authenticated');
    Object.assign(provider, { keys: [first, second], trouble: 'stall' });
    const [waiting, leaving] = [await server.connect(), await server.connect()];
    for (const client of [leaving, waiting])
      client.send({ type: 'auth', token: second.sign(claims) });
    const numbers = waiting.start('numbers');
    await until(() => provider.stalled.length);
    leaving.close();
    assert.equal(await ask(first), 'authenticated');
    assert.deepEqual(waiting.messages, []);

    provider.release();
    await numbers.becomes([]);
    assert.equal(waiting.messages[0].type, 'authenticated');

    // The server must also stop cleanly in the middle of a fetch.
    provider.trouble = 'stall';
    waiting.send({ type: 'auth', token: unknown.sign(claims) });
    await until(() => provider.stalled.length);
  });

  scenario(
    'requests that wait for keys are held to the memory bound',
    { env: { ROWCAST_MAX_TOTAL_QUEUE_BYTES: '4MB' } },
    async (provider, server, ask) => {
      assert.equal(await ask(first), 'authenticated');
      Object.assign(provider, { keys: [first, second], trouble: 'stall' });
      const post = (key) =>
        server.rest('POST', 'numbers', {
          headers: { authorization: `Bearer ${key.sign(claims)}` },
          body: '{"n":1}'.padEnd(1_200_000),
        });
      const answers = [];
      const posts = [1, 2, 3, 4].map(async () => answers.push(await post(second)));
      const [refused] = await until(() => answers.length && answers);
      assert.equal(refused.status, 503);
      assert.match(refused.json.message, /waiting for signing keys/);

      // The role may not insert, so 403 shows that a request has reached the database.
      provider.release();
      await Promise.all(posts);
      assert.deepEqual(
        answers.map(({ status }) => status),
        [503, 403, 403, 403],
      );
      assert.equal((await post(second)).status, 403);
    },
  );

  scenario(
    'a withdrawn key stops the data of its sockets, and only theirs',
    { env: { ROWCAST_JWKS_REFRESH: '100ms' } },
    async (provider, server, ask, t) => {
      provider.keys = [first, second];
      await until(async () => (await ask(second)) === 'authenticated');
      const reader = { ...claims, n: 5 };
      const subscribe = async (key) => {
        const token = key.sign(reader);
        const client = await server.connect();
        await client.auth(reader, token);
        const supabase = supabaseClient(t, server);
        await supabase.realtime.setAuth(token);
        supabase.realtime.accessToken = null;
        const numbers = await client.subscribe('numbers');
        return { client, numbers, supabase, channel: await listen(supabase, { table: 'numbers' }) };
      };
      const [cut, kept] = [await subscribe(first), await subscribe(first)];
      await kept.client.auth(reader, second.sign(reader));
      await kept.supabase.realtime.setAuth(second.sign(reader));
      // A later join on that socket shows that the new token has been taken.
      await listen(kept.supabase, { table: 'numbers' });

      // The same name for another key withdraws the first too.
      provider.keys = [signingKey('ES256', 'first'), second];
      assert.match(await cut.channel.failure(), /token_expired.*withdrawn/);
      await until(() => cut.client.messages.some(({ code }) => code === 'token_expired'));
      await db.query('INSERT INTO numbers VALUES (5)');
      await kept.numbers.becomes([{ n: 5 }]);
      await kept.channel.take();
      assert.deepEqual([cut.numbers.rows, cut.channel.events, kept.channel.reasons], [[], [], []]);

      await cut.client.auth(reader, second.sign(reader));
      await cut.numbers.becomes([{ n: 5 }]);
    },
  );

  const often = { env: { ROWCAST_JWKS_REFRESH: '100ms' }, trouble: 503 };
  scenario(
    'keys outlast an outage, but not their withdrawal',
    often,
    async (provider, server, ask) => {
      assert.equal(await ask(first), 'unavailable');
      provider.trouble = null;
      await until(async () => (await ask(first)) === 'authenticated');

      provider.trouble = 500;
      await server.logged(/keeping the last signing keys: .*HTTP 500/);
      assert.equal(await ask(first), 'authenticated');
      assert.equal(await ask(second), 'unavailable');

      Object.assign(provider, { keys: [second], trouble: null });
      await until(async () => (await ask(first)) === 'invalid_token');

      provider.keys = [{ jwk: { kty: 'unheard of' } }];
      await until(async () => (await ask(second)) === 'unavailable');
      await server.logged(/no signing keys: ROWCAST_JWKS holds no usable key/);
    },
  );
});
