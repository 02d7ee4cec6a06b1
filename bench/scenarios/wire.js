// What the client library's socket carries: every TCP byte in both directions, with the handshake
// and the token, as a share of the result's JSON. The rows hold the manual's prose, an owner and a
// timestamp. Rows of random identifiers compress less.
import fs from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import WebSocket from 'ws';
import {
  ROOT,
  alice,
  createDatabase,
  signToken,
  startProxy,
  startServer,
  until,
  user,
} from '../../tests/support/index.js';
import { Client, times } from '../client.js';
import { withDatabase, withSystem } from '../systems.js';
import { owner } from '../workloads.js';

const ROWS = 2000;

const schema = `
  CREATE TABLE notes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner_id uuid NOT NULL DEFAULT '${alice.sub}',
    title text NOT NULL,
    body text NOT NULL,
    done boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now() - random() * interval '1 year');
  ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON notes USING (owner_id = auth.uid());
  GRANT SELECT ON notes TO authenticated`;

/** Gives the next words of the manual's prose. It repeats far outside a compressor's window. */
function prose() {
  const pages = fs.readdirSync(`${ROOT}/docs`).filter((name) => name.endsWith('.md'));
  const lines = pages.flatMap((name) =>
    fs.readFileSync(`${ROOT}/docs/${name}`, 'utf8').split('\n'),
  );
  const words = lines.filter((line) => /^[A-Za-z]/.test(line)).flatMap((line) => line.split(' '));
  let at = 0;
  return (count) => Array.from({ length: count }, () => words[at++ % words.length]).join(' ');
}

async function countingClient(address) {
  // Not at the top, so that scenarios can be listed before the library is built.
  const { Rowcast } = await import('rowcast');
  const sockets = [];
  class Counted extends WebSocket {
    constructor(url) {
      super(url).on('upgrade', (response) => sockets.push(response.socket));
    }
  }
  const client = new Rowcast(address, { token: signToken(alice), WebSocket: Counted });
  const bytes = () => sockets.reduce((sum, tcp) => sum + tcp.bytesRead + tcp.bytesWritten, 0);
  return { client, bytes };
}

async function measure(system, { cluster }) {
  const db = await createDatabase({ schema, cluster });
  const words = prose();
  const texts = (count) => Array.from({ length: ROWS }, () => words(count));
  await db.query('INSERT INTO notes (title, body) SELECT * FROM unnest($1::text[], $2::text[])', [
    texts(4),
    texts(25),
  ]);

  const start = () => startServer(db, { REALTIME_CDC: system, ROWCAST_TABLES: 'notes' });
  const servers = [await start(), await start()];
  const proxy = await startProxy(servers[0].port);
  const { client, bytes } = await countingClient(`http://127.0.0.1:${proxy.port}`);
  const answer = () => db.selectAs(alice, 'SELECT * FROM notes ORDER BY id');
  let wrong = 0;

  async function bytesOf(action) {
    const before = bytes();
    await action();
    await client.sync();
    const used = bytes() - before;
    wrong += !isDeepStrictEqual(client.result('notes').rows, await answer());
    return used;
  }

  async function reconnectAfter(action) {
    proxy.refuse();
    await until(() => client.result('notes').status === 'stale');
    await action();
    proxy.targetPort = servers[1].port;
    proxy.resume();
  }

  async function restart() {
    await servers[1].stop();
    await db.query('UPDATE notes SET done = true WHERE id % 100 = 0');
    servers[1] = await start();
  }

  try {
    const jsonBytes = Buffer.byteLength(JSON.stringify(await answer()));
    const percentOf = async (action) => (100 * (await bytesOf(action))) / jsonBytes;
    const figures = {
      "The result's JSON, KB": jsonBytes / 1024,
      'First load, %': await percentOf(() => client.subscribe('notes', () => {})),
      'Reconnect to another instance, %': await percentOf(() => reconnectAfter(() => {})),
      'Restart with 1% of rows changed, %': await percentOf(() => reconnectAfter(restart)),
    };
    await bytesOf(() => db.query('UPDATE notes SET body = $1 WHERE id = 1', [words(9000)]));
    figures['One small column of a 50 KB row, bytes'] = await bytesOf(() =>
      db.query('UPDATE notes SET done = true WHERE id = 1'),
    );
    return { figures, wrong };
  } finally {
    client.close();
    proxy.close();
    for (const server of servers) await server.stop();
    await db.close();
  }
}

/** Each user has 50 rows that are wide enough to keep a digest for each column. */
function memory(system, { cluster, users = 2000 }) {
  const plain = owner(users);
  const workload = { ...plain, setup: `${plain.setup}; UPDATE items SET body = repeat('x', 600)` };
  return withDatabase(cluster, workload, (db) =>
    withSystem(db, system, workload, async (server) => {
      const clients = [];
      const join = async (n) => {
        const client = await Client.signIn(server, user(n));
        clients.push(client);
        client.send({ type: 'subscribe', id: 'a', query: workload.query(n), columns: true });
        await client.next('rows');
      };

      await join(0);
      const beforeKb = server.memoryKb().now;
      for (let n = 0; n < users; n += 20)
        await Promise.all(times(Math.min(20, users - n), (i) => join(n + i)));
      const kb = (server.memoryKb().now - beforeKb) / users;
      for (const client of clients) client.reset();
      return { figures: { 'Memory per subscriber, KB': kb } };
    }),
  );
}

export default {
  'wire-memory': {
    title: 'Wide rows that are patched by columns',
    takes: 6,
    targets: [['Memory per subscriber, KB', '≤', 15]],
    measure: memory,
  },
  wire: {
    title: 'Bytes on the wire for 2,000 rows of prose',
    takes: 3,
    targets: [
      ['First load, %', '≤', 30],
      ['Reconnect to another instance, %', '≤', 1],
      ['Restart with 1% of rows changed, %', '≤', 12],
      ['One small column of a 50 KB row, bytes', '≤', 200],
    ],
    measure,
  },
};
