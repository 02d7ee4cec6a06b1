// What capture costs the application's writers.
import { user } from '../../tests/support/index.js';
import { pgbenchRate } from '../pgbench.js';
import { MODES, withDatabase, withSystem } from '../systems.js';
import { owner } from '../workloads.js';

const workload = owner(1000);
const SCRIPT = `\\set n random(1, 1000000)\n${workload.write.replaceAll('$1', ':n')}`;

function writers(system, { cluster, seconds }) {
  return withDatabase(cluster, workload, async (db) => {
    const rate = (clients) => pgbenchRate(db, SCRIPT, clients, seconds);
    const uncaptured = [await rate(1), await rate(32)];

    // One subscriber keeps the rounds running.
    const captured = await withSystem(db, system, workload, async (server) => {
      const subscription = await (await server.connect(user(1))).subscribe(workload.query(1));
      const rates = [await rate(1), await rate(32)];
      await subscription.matches(workload.oracle(1));
      return rates;
    });

    return {
      figures: {
        '1 writer, uncaptured, a second': uncaptured[0],
        '32 writers, uncaptured, a second': uncaptured[1],
        '1 writer': captured[0] / uncaptured[0],
        '32 writers': captured[1] / uncaptured[1],
        '32 writers, Rowcast stopped': (await rate(32)) / uncaptured[1],
      },
    };
  });
}

export default {
  writers: {
    title: 'Inserts captured ÷ uncaptured',
    systems: MODES,
    takes: 12,
    targets: [
      ['1 writer', '≥', { trigger: 0.75, wal: 0.85 }],
      ['32 writers', '≥', { trigger: 0.65, wal: 0.75 }],
      ['32 writers, Rowcast stopped', '≥', 0.85],
    ],
    measure: writers,
  },
};
