// REST over 16 connections. Reads stand beside pgbench doing only what PostgreSQL must do for them.
import assert from 'node:assert/strict';
import { signToken, user } from '../../tests/support/index.js';
import { askTimed, stepFigures, withGenerator } from '../measure.js';
import { pgbenchRate } from '../pgbench.js';
import { withDatabase, withSystem } from '../systems.js';
import { NEWEST, newest, owner } from '../workloads.js';

const CONNECTIONS = 16;
const RATIO = 'Requests ÷ pgbench';

function request(n, method, path, body = '') {
  const head = [
    `${method} /rest/v1/${path} HTTP/1.1`,
    'Host: 127.0.0.1',
    `Authorization: Bearer ${signToken(user(n))}`,
    ...(body ? ['Content-Type: application/json', `Content-Length: ${body.length}`] : []),
  ];
  return `${head.join('\r\n')}\r\n\r\n${body}`;
}

/** The identity and the read go in one flight, which is one transaction. */
const floorScript = (users, sql) => `
\\set n random(0, ${users - 1})
\\set id :n + 1
\\startpipeline
SELECT set_config('role', 'authenticated', true), set_config('request.jwt.claims',
  '{"sub": "00000000-0000-4000-8000-' || lpad(:n::text, 12, '0') || '"}', true);
SELECT json_agg(answer) FROM (${sql}) answer;
\\endpipeline`;

function withRest(system, { cluster, seconds, users = 1000 }, requestOf, work) {
  return withDatabase(cluster, owner(users), (db) =>
    withSystem(db, system, owner(users), (server) =>
      withGenerator('rest_load', async (load) => {
        const requests = Array.from({ length: users }, (_, n) => requestOf(n));
        const order = { port: server.port, connections: CONNECTIONS, seconds, requests };
        await load.ask({ ...order, seconds: 0.3 });
        const answer = await askTimed({ db, server, load }, order, ({ latency }) => latency.count);

        const rate = answer.latency.count / answer.seconds;
        const more = await work?.(server, rate, users);
        return { figures: { 'Requests a second': rate, ...stepFigures(answer), ...more } };
      }),
    ),
  );
}

/** In `sql`, `:id` is the key of the user's first row. */
const read = (title, path, sql) => ({
  title,
  takes: 5,
  targets: [[RATIO, '≥', 0.5]],
  measure: (system, options) =>
    withRest(
      system,
      options,
      (n) => request(n, 'GET', path(n)),
      async (server, rate, users) => {
        const { json } = await server.rest('GET', path(0), { as: user(0) });
        assert.deepEqual(json, await server.db.selectAs(user(0), sql.replace(':id', 1)));
        const script = floorScript(users, sql);
        const floor = await pgbenchRate(server.db, script, CONNECTIONS, options.seconds);
        return { 'pgbench, a second': floor, [RATIO]: rate / floor };
      },
    ),
});

const insertion = (n) =>
  request(n, 'POST', 'items', JSON.stringify({ owner_id: user(n).sub, room_id: 0 }));

export default {
  'rest-one': read(
    'REST reads one row',
    (n) => `items?id=eq.${n + 1}`,
    'SELECT * FROM items WHERE id = :id',
  ),
  'rest-fifty': read('REST reads the newest 50 rows', () => `items?${NEWEST}`, newest()),
  'rest-insert': {
    title: 'REST inserts one row',
    takes: 3,
    measure: (system, options) => withRest(system, options, insertion),
  },
};
