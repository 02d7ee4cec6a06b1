// One very large transaction, and a start with many tables.
import { step, withAudience, withStage } from '../measure.js';
import { MODES, withDatabase, withSystem } from '../systems.js';
import { VARIANTS, bystanders, millionRows } from '../workloads.js';

function hugeUpdate(system, { cluster, smoke, users = 1000 }) {
  return withStage(cluster, system, millionRows(users, smoke ? 20_000 : 1e6), async (stage) => {
    let update;
    const others = await withAudience(stage.db, stage.server, bystanders, async (beside) => {
      const updating = step(stage, { rate: 1, seconds: 1, graceSeconds: 100, fromCommit: true });
      const steps = [];
      const ended = (outcome) => (update = outcome);
      updating.then(ended, ended);
      while (!update) steps.push(await step(beside, { rate: 50, seconds: 2 }));
      await updating;
      return { slowestMs: Math.max(...steps.map(({ latency }) => latency.maxMs ?? Infinity)) };
    });
    return {
      wrong: others.wrong,
      figures: {
        'Commit to last client, ms': update.latency.maxMs ?? null,
        'Slowest update of other sockets, ms': others.slowestMs,
      },
    };
  });
}

function startUp(system, { cluster }) {
  const workload = VARIANTS.tables.define(1);
  return withDatabase(cluster, workload, async (db) => {
    const start = () => withSystem(db, system, workload, (server) => server.startMs);
    return { figures: { 'The first, ms': await start(), 'A later one, ms': await start() } };
  });
}

export default {
  'million-rows': {
    title: 'A million-row UPDATE',
    takes: 15,
    targets: [['Commit to last client, ms', '≤', 1000]],
    measure: hugeUpdate,
  },
  'start-up': { title: 'Start-up with 200 tables', systems: MODES, takes: 3, measure: startUp },
};
