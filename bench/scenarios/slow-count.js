// Whether a query that PostgreSQL takes long to answer holds back a cheap one on the same table.
import { sleep } from '../../tests/support/index.js';
import { withScene, write } from '../cost.js';
import { percentile } from '../spread.js';
import { NEWEST, newest, owner } from '../workloads.js';

const WINDOW = [`items?${NEWEST}`, newest()];
/** No index helps the pattern, and each write lowers the maximum, so that all rows are read again. */
const COUNT = [
  'items?select=count(),stamp.max()&body=imatch.^.*0.*1.*2.*9$',
  `SELECT count(*), max(stamp) FROM items WHERE body ~* '^.*0.*1.*2.*9$'`,
];

function measure(system, { cluster, seconds, smoke }) {
  const workload = {
    ...owner(1),
    rows: smoke ? 2000 : 100_000,
    setup: '',
    queries: () => [WINDOW, COUNT],
  };
  return withScene(cluster, system, workload, async ({ db }, [follower]) => {
    const delays = [];
    for (const end = performance.now() + 1000 * seconds; performance.now() < end; await sleep(50)) {
      const startedAt = performance.now();
      const lowerMaximum = 'UPDATE items SET stamp = 1e9 - $1 WHERE id = (SELECT max(id) FROM items)';
      await Promise.all([follower.next('patch', ({ id }) => id === '0'), write(db, lowerMaximum)]);
      delays.push(performance.now() - startedAt);
    }
    return { figures: { 'Median, ms': percentile(delays, 0.5), 'Slowest, ms': Math.max(...delays) } };
  });
}

export default {
  'slow-count': {
    title: "A window beside a slow count on its socket",
    takes: 3,
    targets: [['Slowest, ms', '≤', 1000]],
    measure,
  },
};
