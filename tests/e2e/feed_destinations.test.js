// What is particular to each of a feed's destinations. feed_sinks.test.js has what they share.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { before, describe, test } from 'node:test';
import { guardKafka, natsOperator } from '../support/brokers.js';
import { KafkaCluster, NatsServer, WebhookReceiver, selfSigned } from '../support/destinations.js';
import { Feed, SOURCES, assertSameRows, caughtUpFeed, newFile, outline } from '../support/feed.js';
import { Child, createDatabase, freePort, run, runRowcast, sleep, startServer, tempDir, until } from '../support/index.js';
import { ROWCAST_BIN } from '../support/rowcast.js';

let db;
let made = 0;
before(async () => (db = await createDatabase()));

/** A new table, and a feed that has seen it empty. */
async function follow(env, { source = 'journal', columns = 'id int PRIMARY KEY, body text' } = {}) {
  const table = `t${++made}`;
  await db.query(`CREATE TABLE ${table} (${columns})`);
  return [table, await caughtUpFeed(db, source, table, env)];
}

async function opened(t, starting) {
  const destination = await starting;
  t.after(() => destination.close());
  return destination;
}

/** Runs the feed until it says that it will try again for a reason that matches. Gives its log. */
async function retries(feed, destination, pattern) {
  const running = feed.start(...destination.args);
  await running.logged(new RegExp(`will try again: .*${pattern.source}`));
  return (await running.kill('SIGKILL')).stderr;
}

describe('a webhook', () => {
  test('is retried under one id, after Retry-After, and never redirected', async (t) => {
    const receiver = await opened(t, WebhookReceiver.start());
    const [table, feed] = await follow(receiver.env);
    const answers = [[307, { location: '/elsewhere' }], [429, { 'retry-after': '1' }], [410]];
    receiver.answer = (response) => answers.length && response.writeHead(...answers.shift()).end();
    await db.query(`INSERT INTO ${table} VALUES (1)`);

    const { code, stderr } = await feed.start('--once', ...receiver.args).wait();
    assert.equal(code, 0, stderr);
    assert.doesNotMatch(stderr, /s3cret/);
    assert.deepEqual(receiver.events.map(({ op }) => op), ['schema', 'c', 'commit']);
    const { attempts } = receiver;
    assert.deepEqual(attempts.map(({ url }) => url), Array(4).fill('/hooks/s3cret'));
    assert.equal(new Set(attempts.map(({ headers }) => headers['webhook-id'])).size, 1);
    assert.ok(attempts[2].at - attempts[1].at >= 1000);
  });

  test('gets smaller batches if it takes only small bodies', async (t) => {
    const receiver = await opened(t, WebhookReceiver.start());
    const [table, feed] = await follow(receiver.env);
    receiver.limit = 10_000;
    await db.query(`INSERT INTO ${table} SELECT generate_series(1, 500)`);
    await feed.text(...receiver.args);
    assert.deepEqual(receiver.received().map(({ key }) => key.id), Array.from({ length: 500 }, (_, i) => i + 1));
  });

  test('must prove who it is, and gets a client certificate and credentials', async (t) => {
    const files = await selfSigned();
    const [cert, key] = [files.cert, files.key].map((file) => fs.readFileSync(file));
    const receiver = await opened(t, WebhookReceiver.start({ cert, key, ca: cert, requestCert: true }));
    const [table, feed] = await follow({ ...receiver.env, ROWCAST_WEBHOOK_AUTHORIZATION: 'Bearer abc' });
    await db.query(`INSERT INTO ${table} VALUES (1)`);

    await retries(feed, receiver, /certificate problem/);
    feed.env.ROWCAST_WEBHOOK_TLS_CA = files.cert;
    await retries(feed, receiver, /webhook/);
    assert.deepEqual(receiver.attempts, []);
    Object.assign(feed.env, { ROWCAST_WEBHOOK_TLS_CERT: files.cert, ROWCAST_WEBHOOK_TLS_KEY: files.key });
    await feed.text(...receiver.args);
    assert.equal(receiver.attempts[0].headers.authorization, 'Bearer abc');
    assert.deepEqual(outline(receiver.events), ['c 1', 'commit']);
  });
});

describe('Kafka', () => {
  const [REQUEST_TIMED_OUT, TOPIC_AUTHORIZATION_FAILED] = [7, 29];

  for (const source of SOURCES) {
    test(`follows Debezium's conventions (${source})`, async (t) => {
      const kafka = await opened(t, KafkaCluster.start());
      const [table, feed] = await follow({}, { source, columns: 'zone text, id int, n int, PRIMARY KEY (id, zone)' });
      await db.query(`INSERT INTO ${table} VALUES ('a', 1)`);
      await feed.text(...kafka.args, '--snapshot', table);
      await db.query(`UPDATE ${table} SET n = 1; UPDATE ${table} SET id = 2; DELETE FROM ${table}; TRUNCATE ${table}`);
      await feed.text(...kafka.args);

      const messages = await kafka.messages(`shop.public.${table}`);
      const [one, two] = [1, 2].map((id) => `{"zone":"a","id":${id}}`);
      const under = (wanted) =>
        messages
          .filter(({ key }) => key === wanted)
          .map(({ payload, headers = [] }) => [payload && JSON.parse(payload).op, ...headers]);
      const moved = ['__debezium.newkey', two];
      assert.deepEqual(under(one), [['c'], ['r'], ['u'], ['d', ...moved], [null, ...moved]]);
      assert.deepEqual(under(two), [['c', '__debezium.oldkey', one], ['d'], [null]]);
      assert.deepEqual(under('null'), Array(4).fill(['t']));
      assert.ok(messages.every(({ key }) => key), 'a compacted topic would take them all');
    });
  }

  test("partitions as Java's producer does", async (t) => {
    const kafka = await opened(t, KafkaCluster.start());
    const [table, feed] = await follow();
    await db.query(`INSERT INTO ${table} SELECT generate_series(1, 40)`);
    await feed.text(...kafka.args);
    const ours = await kafka.messages(`shop.public.${table}`);

    const options = ['-P', '-b', kafka.brokers, '-t', 'java', '-K', '\t', '-X', 'partitioner=murmur2'];
    await run('kcat', options, { input: ours.map(({ key }) => `${key}\tx\n`).join('') });
    const partitions = (messages) => new Map(messages.map(({ key, partition }) => [key, partition]));
    assert.equal(ours.length, 40);
    assert.deepEqual(partitions(ours), partitions(await kafka.messages('java')));
  });

  test("stops at a broker's refusal, and loses nothing", async (t) => {
    const kafka = await opened(t, KafkaCluster.start());
    const [table, feed] = await follow();
    await db.query(`INSERT INTO ${table} VALUES (7)`);
    for (const [code, reason] of [[10, 'it is too large'], [29, '.*authorization failed']]) {
      await kafka.refuse(code);
      await feed.fails(new RegExp(`public.${table} with key {"id":7}: ${reason}`), ...kafka.args);
      await kafka.up();
    }
    await feed.text(...kafka.args);
    assert.deepEqual(outline(await kafka.received()), ['c 7']);
  });

  test('shows a stopped feed that a failover undid what it had delivered', async (t) => {
    const kafka = await opened(t, KafkaCluster.start());
    const [table, feed] = await follow();
    await db.query(`INSERT INTO ${table} VALUES (1)`);
    await feed.text(...kafka.args);
    const standby = await db.cluster.startStandby();
    t.after(() => standby.stop());
    await standby.promote();
    await db.query(`DELETE FROM ${table}`);
    await feed.text(...kafka.args);

    feed.env.DATABASE_URL = db.urlFor({ port: standby.port });
    await feed.fails(/gap.*failover/, ...kafka.args);
    await feed.drop();
    for (let start = 0; start < 2; start++) await feed.text(...kafka.args);
    assert.deepEqual(outline(await kafka.received()), ['c 1', 'd 1', 'r 1']);
  });

  test("does not take unstored events, or another program's messages, for a restore", async (t) => {
    const kafka = await opened(t, KafkaCluster.start());
    const own = await createDatabase({ schema: 'CREATE TABLE items (id int PRIMARY KEY)' });
    const feed = await caughtUpFeed(own, 'journal', 'items');
    const [row] = await own.query('SELECT position, passed, stored_at::text FROM rowcast.consumers');
    const unstore = () =>
      own.query('UPDATE rowcast.consumers SET position = $1, passed = $2, stored_at = $3', Object.values(row));
    await own.query('INSERT INTO items VALUES (1)');
    await feed.text(...kafka.args);
    await run('kcat', ['-P', '-b', kafka.brokers, '-t', 'shop.public.items'], { input: 'no event\n' });
    await unstore();
    await feed.text(...kafka.args);

    await unstore();
    await own.query('INSERT INTO items SELECT generate_series(2, 10000)');
    await own.query('INSERT INTO items VALUES (0)');
    await caughtUpFeed(own, 'journal', 'items', { ROWCAST_JOURNAL_MAX_BYTES: '1MB' });
    await feed.fails(/gap: retention/, ...kafka.args);
  });

  /** A feed with one change in Kafka, which its next start reads back, and a second to deliver. */
  async function halfDelivered(t) {
    const kafka = await opened(t, KafkaCluster.start());
    const [table, feed] = await follow();
    await db.query(`INSERT INTO ${table} VALUES (1)`);
    await feed.text(...kafka.args);
    await db.query(`INSERT INTO ${table} VALUES (2)`);
    return [kafka, feed];
  }

  /** Gives the log of a `running` feed, once it has delivered the second change and ended. */
  async function finishes(running, kafka) {
    const { code, stderr } = await running.wait();
    assert.equal(code, 0, stderr);
    await kafka.up();
    assert.deepEqual(outline(await kafka.received()).sort(), ['c 1', 'c 2']);
    return stderr;
  }

  test('takes a login that may only write', async (t) => {
    const [kafka, feed] = await halfDelivered(t);
    await kafka.hide(TOPIC_AUTHORIZATION_FAILED);
    assert.match(await finishes(feed.start('--once', ...kafka.args), kafka), /cannot check Kafka.*authorization failed/);
  });

  test('waits until a failing partition can be checked for a restore', async (t) => {
    const [kafka, feed] = await halfDelivered(t);
    await kafka.hide(REQUEST_TIMED_OUT);
    const running = feed.start('--once', ...kafka.args);
    t.after(() => running.kill());
    await running.logged(/will try again: .*cannot be read/);
    await kafka.up();
    assert.doesNotMatch(await finishes(running, kafka), /cannot check Kafka/);
  });

  test('is read back and written with a bearer token', async (t) => {
    const [kafka, feed] = await halfDelivered(t);
    const files = await selfSigned();
    const [cert, key] = [files.cert, files.key].map((file) => fs.readFileSync(file));
    const [port] = await guardKafka(kafka.brokers, { cert, key }, { user: 'feed' });
    feed.env.ROWCAST_KAFKA_PROPERTIES = `
      security.protocol=SASL_SSL
      ssl.ca.location=${files.cert}
      sasl.mechanism=OAUTHBEARER
      enable.sasl.oauthbearer.unsecure.jwt=true
      sasl.oauthbearer.config=principal=feed`;
    const running = feed.start('--once', '--to', `kafka://localhost:${port}/shop`);
    t.after(() => running.kill());
    assert.doesNotMatch(await finishes(running, kafka), /cannot check Kafka|cannot be read/);
  });

  test('must prove who it is, and gets a password over TLS', async (t) => {
    const kafka = await opened(t, KafkaCluster.start());
    const files = await selfSigned();
    const [cert, key] = [files.cert, files.key].map((file) => fs.readFileSync(file));
    const [port] = await guardKafka(kafka.brokers, { cert, key }, { user: 'feed', password: 'hunter2' });
    const at = (host) => ({ args: ['--to', `kafka://${host}:${port}/shop`] });
    const [table, feed] = await follow({ ROWCAST_KAFKA_PROPERTIES: 'sasl.mechanism=PLAIN\nsasl.username=feed' });
    const add = (line) => (feed.env.ROWCAST_KAFKA_PROPERTIES += `\n${line}`);
    await db.query(`INSERT INTO ${table} VALUES (1)`);

    add('sasl.password=hunter3\nsecurity.protocol=SASL_SSL');
    await retries(feed, at('localhost'), /certificate verify failed/);
    add(`ssl.ca.location=${files.cert}`);
    await retries(feed, at('127.0.0.1'), /certificate verify failed/);
    assert.doesNotMatch(await retries(feed, at('localhost'), /Invalid username or password\n/), /hunter/);
    add('sasl.password=hunter2');
    await feed.text(...at('localhost').args);
    assert.deepEqual(outline(await kafka.received()), ['c 1']);
  });

  test('keeps a truncate in its place among the first messages to a topic', async (t) => {
    const kafka = await opened(t, KafkaCluster.start());
    const [table, feed] = await follow({ ROWCAST_KAFKA_PROPERTIES: 'transactional.id=ignored' });
    await db.query(`INSERT INTO ${table} VALUES (1); TRUNCATE ${table}; INSERT INTO ${table} VALUES (1)`);
    await feed.text(...kafka.args);
    const messages = await kafka.messages(`shop.public.${table}`);
    const { partition } = messages.find(({ key }) => key !== 'null');
    const ops = messages.filter((one) => one.partition === partition).map(({ payload }) => JSON.parse(payload).op);
    assert.deepEqual(ops, ['c', 't', 'c']);
  });

  // A journal feed waits for the brokers before it starts, and a WAL feed while it runs.
  for (const source of SOURCES) {
    test(`is ready again after an outage, although there is nothing to send (${source})`, async (t) => {
      const kafka = await opened(t, KafkaCluster.start());
      const [, feed] = await follow({}, { source });
      const address = `127.0.0.1:${await freePort()}`;
      await kafka.down();
      const running = feed.start(...kafka.args, '--admin-listen', address);
      t.after(() => running.kill());
      await running.logged(/no broker can be reached/);
      await kafka.up();
      await running.logged(/delivers to Kafka .* again/);
      await until(async () => (await fetch(`http://${address}/readyz`, { method: 'HEAD' })).ok);
    });
  }

  test("takes librdkafka's properties from a file, and names a wrong one", async (t) => {
    const kafka = await opened(t, KafkaCluster.start());
    const file = path.join(tempDir(), 'kafka.properties');
    const [table, feed] = await follow();
    feed.env.ROWCAST_KAFKA_PROPERTIES_FILE = file;
    await db.query(`INSERT INTO ${table} VALUES (1, repeat('x', 1100000))`);

    fs.writeFileSync(file, 'sasl.password=hunter2\nsasl.mechanizm=PLAIN\n');
    const { stderr } = await feed.fails(/ROWCAST_KAFKA_PROPERTIES.*sasl.mechanizm/, ...kafka.args);
    assert.doesNotMatch(stderr, /hunter2/);
    fs.writeFileSync(file, '# ours\r\n\r\ncompression.type=lz4\r\nmessage.max.bytes = 2000000\r\n');
    await feed.text(...kafka.args);
    assert.deepEqual(outline(await kafka.received()), ['c 1']);
  });
});

describe('NATS', () => {
  test('resumes inside a snapshot chunk and inside a transaction', async (t) => {
    const nats = await opened(t, NatsServer.start());
    await nats.addStream('shop', { discard: 'new' });
    for (const [round, source] of SOURCES.entries()) {
      const [table, feed] = await follow({}, { source });
      for (const [step, options] of [[], ['--snapshot', table]].entries()) {
        if (!step) await db.query(`INSERT INTO ${table} SELECT generate_series(1, 100)`);
        await nats.changeStream('shop', { max_msgs: round * 200 + step * 100 + 40 });
        await retries(feed, { args: [...nats.args, ...options] }, /maximum messages/);
        await nats.changeStream('shop', { max_msgs: -1 });
        await sleep(150); // the duplicate window
        await feed.text(...nats.args);
      }
      const ids = Array.from({ length: 100 }, (_, i) => i + 1);
      const expected = ['c', 'r'].flatMap((op) => ids.map((id) => `${op} ${id}`));
      assert.deepEqual(outline((await nats.received()).slice(round * 200)), expected);
    }
  });

  test('two feeds share a stream, and each event is there once and in order', async (t) => {
    const nats = await opened(t, NatsServer.start());
    await nats.addStream('shop');
    const pairs = [await follow(), await follow()];
    const running = pairs.map(([, feed]) => feed.start(...nats.args));
    for (const one of running) await one.logged(/reads the/);
    await db.query(pairs.map(([table]) => `INSERT INTO ${table} SELECT generate_series(1, 8000)`).join(';'));
    await until(async () => (await nats.api('STREAM.INFO.shop')).state.messages >= 16_000);
    for (const one of running) await one.kill();

    const events = await nats.received();
    for (const [table] of pairs) {
      const ids = events.filter(({ source }) => source.table === table).map(({ key }) => key.id);
      assert.deepEqual(ids, Array.from({ length: 8000 }, (_, i) => i + 1));
    }
  });

  test("stops at a stream's own limit on size, with nothing stored past it", async (t) => {
    const nats = await opened(t, NatsServer.start());
    const [table, feed] = await follow();
    await nats.addStream('own', { subjects: [`shop.public.${table}`], max_msg_size: 2000 });
    await db.query(`INSERT INTO ${table} VALUES (1, ''), (2, repeat('x', 3000)), (3, '')`);
    const held = async () => outline((await nats.messages('own')).map(({ body }) => JSON.parse(body)));

    await feed.fails(/key {"id":2}: it is too large.*max_msg_size/s, ...nats.args);
    assert.deepEqual(await held(), ['c 1']);
    await nats.changeStream('own', { max_msg_size: -1 });
    await feed.text(...nats.args);
    assert.deepEqual(await held(), ['c 1', 'c 2', 'c 3']);
  });

  test('must prove who it is, and gets a client certificate and credentials', async (t) => {
    const { cert, key } = await selfSigned();
    const tls = ['--tlsverify', '--tlscert', cert, '--tlskey', key, '--tlscacert', cert];
    const nats = await opened(t, NatsServer.start(...tls, '--user', 'feed', '--pass', 'hunter2'));
    const [table, feed] = await follow({ ROWCAST_NATS_USER: 'feed', ROWCAST_NATS_PASSWORD: 'hunter3' });
    await db.query(`INSERT INTO ${table} VALUES (1)`);

    await retries(feed, nats, /ROWCAST_NATS_TLS_CA/);
    Object.assign(feed.env, { ROWCAST_NATS_TLS_CA: cert, ROWCAST_NATS_TLS_CERT: cert, ROWCAST_NATS_TLS_KEY: key });
    await retries(feed, { args: ['--to', `nats://127.0.0.1:${nats.port}/shop`] }, /ROWCAST_NATS_TLS_CA/);
    const { stderr } = await feed.fails(/refuses the login/, ...nats.args);
    assert.doesNotMatch(stderr, /hunter/);
    feed.env.ROWCAST_NATS_PASSWORD = 'hunter2';
    await feed.text(...nats.args);
    assert.deepEqual(await feed.events(), [], 'it was acknowledged');
  });

  test('takes a .creds file, of a user with the permissions that the manual names', async (t) => {
    const { config, creds } = natsOperator({ pub: { allow: ['shop.>', '$JS.API.>'] }, sub: { allow: ['_INBOX.>'] } });
    const nats = await opened(t, NatsServer.start('-c', config));
    const [table, feed] = await follow();
    await db.query(`INSERT INTO ${table} VALUES (1)`);

    feed.env.ROWCAST_NATS_CREDENTIALS = natsOperator().creds;
    await feed.fails(/refuses the login/, ...nats.args);
    feed.env.ROWCAST_NATS_CREDENTIALS = config;
    await retries(feed, nats, /lacks a user's JWT or seed/);
    feed.env.ROWCAST_NATS_CREDENTIALS = creds;
    fs.writeFileSync(creds, fs.readFileSync(creds, 'utf8').replaceAll('\n', ' \r\n'));
    await feed.text(...nats.args);
    assert.deepEqual(await feed.events(), [], 'it was acknowledged');
  });

  test('fills a lost stream again with --from, but repeats nothing that a stream has', async (t) => {
    const nats = await opened(t, NatsServer.start());
    const [table, feed] = await follow();
    const { position } = await feed.listed();
    await db.query(`INSERT INTO ${table} VALUES (1), (2)`);
    await feed.text(...nats.args);

    const { stderr } = await feed.start('--once', '--from', position, ...nats.args).wait();
    assert.match(stderr, /has had the events after --from/);
    await nats.api('STREAM.DELETE.shop');
    await feed.text('--from', position, ...nats.args);
    assert.deepEqual(outline(await nats.received()), ['c 1', 'c 2']);
  });

  test('takes a token', async (t) => {
    const nats = await opened(t, NatsServer.start('--auth', 'hunter2'));
    const [, feed] = await follow();
    await feed.fails(/refuses the login/, ...nats.args);
    feed.env.ROWCAST_NATS_TOKEN = 'hunter2';
    await feed.text(...nats.args);
  });
});

test('tables with awkward names get legal topics and subjects of their own', async (t) => {
  const [kafka, nats] = await Promise.all([opened(t, KafkaCluster.start()), opened(t, NatsServer.start())]);
  const create = (name) => db.query(`CREATE TABLE odd."${name}" (id int PRIMARY KEY); INSERT INTO odd."${name}" VALUES (1)`);
  await db.query('CREATE SCHEMA odd');
  for (const name of ['Order Items', 'a.*>', 'é']) await create(name);

  await new Feed(db, 'wal', 'odd.*').text(...kafka.args);
  assert.deepEqual(await kafka.topics(), ['shop.odd.Order_Items', 'shop.odd._c3_a9', 'shop.odd.a.__']);
  await new Feed(db, 'wal', 'odd.*').text(...nats.args);
  const subjects = (await nats.messages()).map(({ subject }) => subject);
  assert.deepEqual(subjects, ['shop.odd.Order%20Items', 'shop.odd.a%2E%2A%3E', 'shop.odd.é']);

  await create('Order_Items');
  await new Feed(db, 'wal', 'odd.*').fails(/would share the topic shop.odd.Order_Items/, ...kafka.args);
});

describe('PostgreSQL', () => {
  test('stops at a row that the target refuses, and goes on once that is mended', async () => {
    const [table, feed] = await follow({}, { source: 'wal' });
    const schema = `CREATE TABLE ${table} (id int PRIMARY KEY, body text CONSTRAINT picky CHECK (body <> 'no'))`;
    const copy = await createDatabase({ schema });
    for (const row of [`1, 'yes'`, `2, 'no'`, `3, 'yes'`]) await db.query(`INSERT INTO ${table} VALUES (${row})`);

    await feed.fails(/the target database: .*picky/, '--to', copy.url);
    await copy.query(`ALTER TABLE ${table} DROP CONSTRAINT picky`);
    await feed.text('--to', copy.url);
    await assertSameRows(copy, db, table);
    await feed.fails(/the database that the feed reads/, '--to', db.url);
  });

  test('takes its password from a setting', async () => {
    const [table, feed] = await follow({ ROWCAST_TARGET_PASSWORD: 'p@ss &word' });
    const copy = await createDatabase({ schema: `CREATE TABLE ${table} (id int PRIMARY KEY, body text)` });
    const rules = path.join(db.cluster.dataDir, 'pg_hba.conf');
    const name = await copy.value('SELECT current_database()');
    fs.writeFileSync(rules, `host ${name} app_owner all scram-sha-256\n${fs.readFileSync(rules)}`);
    await db.superuser(`ALTER ROLE app_owner PASSWORD 'p@ss &word'; SELECT pg_reload_conf()`);
    await until(async () => (await runRowcast(['apply', '--to', copy.url])).code !== 0);

    await db.query(`INSERT INTO ${table} VALUES (1)`);
    await feed.text('--to', copy.url);
    await assertSameRows(copy, db, table);
  });
});

test("--out leaves someone else's file as it is", async () => {
  const [table, feed] = await follow();
  const [otherTable, other] = await follow({}, { source: 'wal' });
  await db.query(`INSERT INTO ${table} VALUES (1); INSERT INTO ${otherTable} VALUES (1)`);
  const [schema, change, commit] = (await other.text()).split('\n');
  const file = newFile();
  for (const text of [
    '{"op":"add","path":"/a"}\n{"op":"remove","path":"/b"}\n',
    '{"op":"c","after":{"id":1}}',
    '{"op":"commit","by":"me"}\n{"op":"c"}\n',
    `${schema}\n${change}\n`,
    `${schema}\n${change}\n${commit}\n${change}\n`,
    '\0\0\0 ftypisom',
  ]) {
    fs.writeFileSync(file, text);
    await feed.fails(/something other than events|was written by feed/, '--out', file);
    assert.equal(fs.readFileSync(file, 'utf8'), text);
  }
});

test('when the reader of a pipe dies, the feed exits, and what was unread comes again', async () => {
  const [table, feed] = await follow({}, { source: 'wal' });
  const fifo = path.join(tempDir(), 'fifo');
  await run('mkfifo', [fifo]);
  for (const rows of [[], ['c 1', 'commit']]) {
    const reader = fs.openSync(fifo, fs.constants.O_RDONLY | fs.constants.O_NONBLOCK);
    const running = feed.start('--out', fifo);
    await running.logged(/reads the/);
    if (rows.length) {
      await db.query(`INSERT INTO ${table} VALUES (1)`);
      await sleep(600); // two stores would have been due
    }
    fs.closeSync(reader);
    const { code, stderr } = await running.wait();
    assert.equal(code, 1);
    assert.match(stderr, /the reader of .* has gone/);
    assert.deepEqual(outline(await feed.events()), rows);
  }
});

test('a snapshot shows its progress on a terminal', async () => {
  const [table, feed] = await follow();
  await db.query(`INSERT INTO ${table} SELECT generate_series(1, 3000); ANALYZE ${table}`);
  const command = `${ROWCAST_BIN} feed ${feed.name} --tables ${table} --snapshot ${table} --once --out ${newFile()}`;
  const env = { ...feed.env, PATH: process.env.PATH };
  const { stdout } = await new Child('script', ['-qec', command, '/dev/null'], { env }).wait();
  assert.match(stdout, /1000 rows of about 3000/);
});

test('a feed serves metrics and health, also while its destination refuses', async (t) => {
  const receiver = await opened(t, WebhookReceiver.start());
  const [address, ofServe] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
  const [table, feed] = await follow({ ...receiver.env, ROWCAST_ADMIN_LISTEN: ofServe }, { source: 'wal' });
  const status = async (page) => (await fetch(`http://${address}/${page}`, { method: 'HEAD' })).status;
  const metric = async (name) => {
    const text = await (await fetch(`http://${address}/metrics`)).text();
    return Number(text.match(new RegExp(`^rowcast_feed_${name} (\\d+)`, 'm'))?.[1]);
  };
  const running = feed.start(...receiver.args, '--admin-listen', address);
  await running.logged(/reads the/);
  await until(async () => (await status('readyz')) === 200);
  await assert.rejects(fetch(`http://${ofServe}/healthz`), 'it leaves the port of serve alone');

  receiver.refuse();
  await db.query(`INSERT INTO ${table} SELECT generate_series(1, 2000)`);
  await until(async () => (await metric('retries_total')) > 0 && (await metric('lag_bytes')) > 100_000);
  assert.ok((await metric('retained_bytes')) > 100_000);
  assert.deepEqual([await status('healthz'), await status('readyz')], [200, 503]);

  await feed.fails(/--admin-listen/, ...receiver.args, '--admin-listen', address);
  const standby = feed.start(...receiver.args);
  await standby.logged(/standby/);
  await assert.rejects(fetch(`http://${ofServe}/healthz`));
  await standby.kill();
  receiver.up();
  await until(async () => (await status('readyz')) === 200 && (await metric('sent_bytes_total')) > 0);
  assert.equal((await running.kill()).code, 0);
});

test('serve reports a stopped consumer that holds WAL', async () => {
  const [table, feed] = await follow({}, { source: 'wal' });
  const server = await startServer(db, { ROWCAST_TABLES: table, REALTIME_CDC: 'off' });
  await server.logged(new RegExp(`feed ${feed.name} is stopped, and its slot holds \\d+ MB of WAL`));
  await server.stop();
});

test("a destination's URL leaves the process list", async (t) => {
  const [, feed] = await follow();
  const url = db.url.replace('@', ':hunter2@').replace(/:\d+\//, `:${await freePort()}/`);
  const running = feed.start('--to', url);
  t.after(() => running.kill('SIGKILL'));
  await running.logged(/will try again/);
  const listed = fs.readFileSync(`/proc/${running.pid}/cmdline`, 'utf8');
  assert.match(listed, /--to\0postgres/);
  assert.doesNotMatch(listed, /hunter2/);
});

test('a wrong destination is a usage error', async () => {
  const [, feed] = await follow();
  for (const [options, message, env] of [
    [['--skip-row', '7'], /--skip-row takes/],
    [['--admin-listen', 'a b:c'], /--admin-listen takes/],
    [['--to', 'orders.jsonl'], /--to takes a URL/],
    [['--out', 'kafka://localhost/shop'], /use --to/],
    [['--to', 'kafka://localhost/shop', '--out', 'file'], /cannot be combined/],
    [['--to', 'nats://me:hunter2@localhost'], /needs the form nats:\/\/HOST:PORT\/PREFIX/],
    [['--to', 'kafka://localhost/a b'], /needs the form kafka:/],
    [['--to', 'postgres://me:hunter2%@localhost/shop'], /needs percent-encoding/],
    [['--to', 'postgres://me:hunter2/x@localhost/shop'], /needs percent-encoding/],
    [['--to', 'kafka://localhost/shop'], /line 1 of/, { ROWCAST_KAFKA_PROPERTIES: 'sasl.password: hunter2==' }],
    [['--to', 'kafka://localhost/shop'], /LF or CRLF/, { ROWCAST_KAFKA_PROPERTIES: 'security.protocol=SSL\rssl.key.password=hunter2' }],
    [['--to', 'kafka://localhost/shop'], /no security.protocol/, { ROWCAST_KAFKA_PROPERTIES: 'ssl.key.password=hunter2' }],
    [['--to', 'http://localhost/'], /needs ROWCAST_WEBHOOK_SECRET/],
    [['--to', 'http://localhost/'], /not whsec_/, { ROWCAST_WEBHOOK_SECRET: 'hunter2'.repeat(6) }],
  ]) {
    const args = ['feed', feed.name, '--tables', feed.tables, ...options];
    const { code, stderr } = await runRowcast(args, { env: { ...feed.env, ...env } });
    assert.match(stderr, message);
    assert.doesNotMatch(stderr, /hunter2/);
    assert.equal(code, 2);
  }
});
