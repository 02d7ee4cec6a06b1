// The change feed beside PostgreSQL's own tools, in one run. Prints Markdown tables.
// Every time is that of a whole command, start-up and the last fsync included.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { once } from 'node:events';
import http from 'node:http';
import path from 'node:path';
import { KafkaCluster, NatsServer } from '../tests/support/destinations.js';
import { Feed, apply, caughtUpFeed } from '../tests/support/feed.js';
import { createDatabase, pgProgram, run, startCluster, tempDir } from '../tests/support/index.js';

const SMOKE = Boolean(process.env.BENCH_SMOKE);
const ROWS = SMOKE ? 2000 : Number(process.env.BENCH_FEED_ROWS || 1_000_000);
const JOURNAL_ROWS = ROWS / 10;
const WRITES = SMOKE ? 16 : 4000;
const ROWS_PER_TRANSACTION = 100;

const COLUMNS = `(id bigint PRIMARY KEY, owner uuid, qty int, price numeric(10, 2), done boolean,
                  at timestamptz, note text)`;
const valuesFor = (id) =>
  `${id}, gen_random_uuid(), ${id} % 100, 19.99, false, now(), repeat(md5(${id}::text), 2)`;

const folder = tempDir();
const cluster = await startCluster({ fsync: 'on', full_page_writes: 'on', max_wal_size: '4GB' });
const db = await createDatabase({ cluster });

async function fill(table, rows, perTransaction = ROWS_PER_TRANSACTION) {
  await db.query(`DO $$ BEGIN
    FOR low IN 1..${rows} BY ${perTransaction} LOOP
      INSERT INTO ${table} SELECT ${valuesFor('n')}
      FROM generate_series(low, low + ${perTransaction - 1}) n;
      SET LOCAL synchronous_commit = off;
      COMMIT;
    END LOOP; END $$`);
  await db.query(`VACUUM ANALYZE ${table}`);
  await db.superuser('CHECKPOINT');
}

async function rate(count, work) {
  const start = performance.now();
  await work();
  return count / ((performance.now() - start) / 1000);
}

async function feedRate(feed, op, rows) {
  const file = path.join(folder, feed.name);
  const result = await rate(rows, () => feed.text('--out', file));
  assert.equal(Number(await run('grep', ['-c', `^{"op":"${op}"`, file])), rows);
  return result;
}

/** Counts the changes in each request without parsing it, so that the feed is what is measured. */
async function startWebhook() {
  let count = 0;
  const server = http.createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray());
    for (let at = 0; (at = body.indexOf('{"op":"c"', at) + 1); ) count++;
    response.writeHead(204).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    args: ['--to', `http://127.0.0.1:${server.address().port}/`],
    count: () => count,
    close: () => server.close(),
  };
}

async function startKafka() {
  const kafka = await KafkaCluster.start();
  const count = async () => {
    const lastOfEach = await kafka.messages('shop.public.streamed', '-1');
    return lastOfEach.reduce((sum, { offset }) => sum + offset + 1, 0);
  };
  return { args: kafka.args, count, close: () => kafka.close() };
}

async function startNats() {
  const nats = await NatsServer.start();
  return {
    args: ['--to', `nats://127.0.0.1:${nats.port}/shop`],
    count: async () => (await nats.api('STREAM.INFO.shop')).state.messages,
    close: () => nats.close(),
  };
}

const DESTINATIONS = [
  ["Kafka (librdkafka's mock cluster)", startKafka],
  ['NATS JetStream, stored in files', startNats],
  ['a webhook', startWebhook],
];

/** The destination runs on the same machine, and takes its share of the cores. */
async function destinationRate(feed, start) {
  const destination = await start();
  const result = await rate(ROWS, () => feed.text(...destination.args));
  assert.equal(await destination.count(), ROWS);
  await destination.close();
  await feed.drop();
  return result;
}

async function measureWal() {
  await db.query(`CREATE TABLE streamed ${COLUMNS}`);
  const feed = await caughtUpFeed(db, 'wal', 'streamed');
  const slot = await feed.slot();
  await db.query(`SELECT pg_copy_logical_replication_slot($1, 'bare')`, [slot]);
  const env = { ROWCAST_WEBHOOK_SECRET: `whsec_${btoa('a secret for the benchmark alone')}` };
  const senders = [];
  for (const [name, start] of DESTINATIONS)
    senders.push([name, start, await caughtUpFeed(db, 'wal', 'streamed', env)]);
  await fill('streamed', ROWS);
  const options = [
    ...['--dbname', db.url, '--slot', 'bare', '--start', '--no-loop'],
    ...['--endpos', await db.value('SELECT pg_current_wal_lsn()')],
    ...['-o', 'proto_version=1', '-o', `publication_names=${slot}`],
    ...['--file', path.join(folder, 'bare')],
  ];
  const floor = await rate(ROWS, () => run(pgProgram('pg_recvlogical'), options));
  const own = await feedRate(feed, 'c', ROWS);
  await feed.drop();
  await db.query(`SELECT pg_drop_replication_slot('bare')`);

  const lines = [['WAL feed', own, '`pg_recvlogical` to a file', floor]];
  for (const [name, start, sender] of senders)
    lines.push([`WAL feed to ${name}`, await destinationRate(sender, start), 'WAL feed to a file', own]);
  return lines;
}

async function measureSnapshot() {
  const file = path.join(folder, 'copied');
  const copy = ['-X', '-o', file, '-c', 'COPY (SELECT to_json(t) FROM streamed t) TO STDOUT'];
  const floor = await rate(ROWS, async () => {
    await run(pgProgram('psql'), [...copy, db.url]);
    await run('sync', [file]);
  });
  const feed = new Feed(db, 'journal', 'streamed');
  const own = await feedRate(feed, 'r', ROWS);
  await feed.drop();
  return ['Snapshot', own, '`COPY (SELECT to_json(t) …)` to a file', floor];
}

async function measureJournal(table, rows, perTransaction) {
  const schema = `CREATE TABLE ${table} ${COLUMNS}`;
  await db.query(schema);
  const feed = await caughtUpFeed(db, 'journal', table);
  await fill(table, rows, perTransaction);
  const read = await feedRate(feed, 'c', rows);

  const copy = await createDatabase({ cluster, schema });
  const applied = await rate(rows, () => apply(copy.url, '', path.join(folder, feed.name)));
  const digest = `SELECT sum(hashtext(t::text)) FROM ${table} t`;
  assert.equal(await copy.value(digest), await db.value(digest));
  return [
    [`Journal feed, ${perTransaction} to a transaction`, read],
    [`\`apply\`, ${perTransaction} to a transaction`, applied],
  ];
}

async function commitsPerSecond(sql, writers) {
  const script = path.join(folder, 'script.sql');
  fs.writeFileSync(script, sql);
  const options = ['-n', '-M', 'prepared', '-c', writers, '-t', WRITES / writers, '-f', script];
  const report = await run(pgProgram('pgbench'), [...options.map(String), db.url]);
  return Number(report.match(/tps = ([\d.]+)/)[1]);
}

async function measureWriters(mode) {
  const table = `written_${mode}`;
  await db.query(`CREATE TABLE ${table} ${COLUMNS}; CREATE SEQUENCE ${table}_ids`);
  if (mode !== 'off')
    await caughtUpFeed(db, 'journal', table, { ROWCAST_JOURNAL: `${table}=${mode}` });
  const insert = `INSERT INTO ${table} SELECT ${valuesFor('n')} FROM nextval('${table}_ids') n`;
  const update = `\\set id random(1, ${WRITES})\nUPDATE ${table} SET qty = qty + 1 WHERE id = :id;`;
  const bulk = `INSERT INTO ${table} SELECT ${valuesFor('n')} FROM generate_series(-${WRITES * 5}, -1) n`;
  return [
    await commitsPerSecond(insert, 1),
    await commitsPerSecond(insert, 8),
    await commitsPerSecond(update, 1),
    await rate(WRITES * 5, () => db.query(bulk)),
  ];
}

const whole = (number) => (number ? Math.round(number).toLocaleString('en-US') : '');

function printTable(titles, rows) {
  for (const cells of [titles, titles.map(() => '---'), ...rows])
    console.log(`| ${cells.join(' | ')} |`);
}

const readers = [
  ...(await measureWal()),
  await measureSnapshot(),
  ...(await measureJournal('batched', JOURNAL_ROWS, ROWS_PER_TRANSACTION)),
  ...(await measureJournal('single', JOURNAL_ROWS / 5, 1)),
];
printTable(
  ['Rows of 7 scalar columns', 'Rows/s', 'Beside', 'Rows/s', 'Ratio'],
  readers.map(([name, own, peer = '', floor]) => [
    name,
    whole(own),
    peer,
    whole(floor),
    floor ? (own / floor).toFixed(2) : '',
  ]),
);

const writers = new Map();
for (const mode of ['off', 'id', 'before', 'after', 'full'])
  writers.set(mode, await measureWriters(mode));
console.log();
printTable(
  [
    'Journal mode, durable rows/s',
    'Insert, 1 writer',
    'Insert, 8 writers',
    'Update, 1 writer',
    'Bulk insert',
  ],
  [...writers].map(([mode, rates]) => [
    `\`${mode}\``,
    ...rates.map((own, i) => `${whole(own)} (${(own / writers.get('off')[i]).toFixed(2)})`),
  ]),
);
await db.close();
await cluster.stop();
