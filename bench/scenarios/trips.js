// What a distant database makes slow, and what a subscribe takes from a quiet one.
import assert from 'node:assert/strict';
import { sleep, user } from '../../tests/support/index.js';
import { app } from '../app.js';
import { withScene, write } from '../cost.js';
import { startDistance } from '../distance.js';
import { Follower } from '../follower.js';
import { percentile } from '../spread.js';
import { IN_ROOM, NEWEST, newest, owner, policy } from '../workloads.js';

const WARM_UP_TRIES = 2;
const TRIES = 3;
/** Lets the flights that follow a delivery end, so that the next try starts from rest. */
const REST_MS = 100;

/** `prepare(server, followers, n)` gives the work whose round trips are counted in try n. */
const trips = (title, target, users, define, prepare) => ({
  title,
  takes: 3,
  targets: [['Round trips', '≤', target]],
  async measure(system, options) {
    const distance = await startDistance(options.cluster.port);
    const workload = { ...define(options.users ?? users), databasePort: distance.port };
    const measured = withScene(options.cluster, system, workload, async (server, followers) => {
      const counts = [];
      for (let n = 0; n < WARM_UP_TRIES + TRIES; n++) {
        const work = await prepare(server, followers, n);
        await sleep(REST_MS);
        counts.push(await distance.tripsDuring(work));
      }
      return { figures: { 'Round trips': percentile(counts.slice(WARM_UP_TRIES), 0.5) } };
    });
    return measured.finally(distance.close);
  },
});

const change = (server, followers) => () =>
  Promise.all([
    ...followers.map((follower) => follower.next('patch')),
    write(server.db, 'INSERT INTO items (stamp, owner_id, room_id) VALUES ($1, user_id(0), 0)'),
  ]);

const oneRoom = (users) => ({
  ...owner(users),
  rows: 0,
  setup: `UPDATE members SET room_id = 0; ${policy(IN_ROOM)}`,
  query: () => `items?room_id=eq.0&${NEWEST}`,
  oracle: () => newest('room_id = 0'),
});

/** Each try is another user, who has signed in and follows nothing yet. */
const emptyApp = () => ({ ...app(20), queries: () => [] });
const openApp = (server, followers, n) => () => followers[n].follow(app(20).queries(n));

const restWrite = (server) => async () => {
  const body = { owner_id: user(1).sub, room_id: 0 };
  assert.equal((await server.rest('POST', 'items', { as: user(1), body })).status, 201);
};

function transactionIds(system, { cluster }) {
  const [subscribes, workload] = [20, owner(1)];
  return withScene(cluster, system, workload, async (server, followers) => {
    const nextId = () => server.db.value('SELECT pg_snapshot_xmax(pg_current_snapshot())::text');
    const before = await nextId();
    for (let n = 1; n <= subscribes; n++) {
      followers.push(await Follower.join(server, user(n), [[workload.query(n), workload.oracle(n)]]));
    }
    return { figures: { 'Transaction ids': ((await nextId()) - before) / subscribes } };
  });
}

export default {
  'trips-change': trips('A change', 2.5, 1, () => owner(1), change),
  'trips-members': trips('A change for 1,000 members, each checked', 4, 1000, oneRoom, change),
  'trips-subscribe': trips('25 subscribes at once', 3, 20, emptyApp, openApp),
  'trips-rest': trips('A REST write', 1, 1, () => owner(2), restWrite),
  'transaction-ids': {
    title: 'A subscribe in a quiet database',
    takes: 1,
    targets: [['Transaction ids', '≤', 0]],
    measure: transactionIds,
  },
};
