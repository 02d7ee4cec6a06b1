// Events that change no row, and so should read and send next to nothing.
import { user } from '../../tests/support/index.js';
import { atRate, costOfEach, withScene } from '../cost.js';
import { bytesOf } from '../follower.js';
import { owner } from '../workloads.js';

const USERS = 20;

/** `act(follower, n)` happens to each user in turn. The figures are for one user. */
const forEachUser = (act) => (system, options) =>
  withScene(options.cluster, system, owner(USERS), async (server, followers) => {
    const firstBytes = bytesOf(followers) / USERS;
    const cost = await costOfEach(server, followers, options, USERS, () =>
      atRate(2 * USERS, 0.5, (n) => act(followers[n], n)),
    );
    return { figures: { ...cost, 'Share of the result sent again': cost.Bytes / firstBytes } };
  });

const now = () => Math.floor(Date.now() / 1000);

function alterRole(system, options) {
  return withScene(options.cluster, system, owner(USERS), async (server, followers) => {
    const figures = await costOfEach(server, followers, options, USERS, async () => {
      await options.cluster.query('CREATE ROLE analyst; ALTER ROLE analyst CONNECTION LIMIT 3');
      // The server looks for changes to roles now and then, so this takes some time.
      await atRate(1, 4, () => {});
    });
    await options.cluster.query('DROP ROLE analyst');
    return { figures };
  });
}

export default {
  renewal: {
    title: 'A token is renewed with only its times changed',
    takes: 2,
    targets: [
      ['Reads', '≤', 0],
      ['Bytes', '≤', 0],
    ],
    measure: forEachUser((follower, n) =>
      follower.signIn({ ...user(n), iat: now(), exp: now() + 3600 }),
    ),
  },
  'new-claim': {
    title: 'A token gains a claim, and sees the same rows',
    takes: 2,
    targets: [['Share of the result sent again', '≤', 0.1]],
    measure: forEachUser((follower, n) => follower.signIn({ ...user(n), plan: 'paid' })),
  },
  'other-role': {
    title: 'An unrelated role is altered',
    takes: 4,
    targets: [['Reads', '≤', 0]],
    measure: alterRole,
  },
};
