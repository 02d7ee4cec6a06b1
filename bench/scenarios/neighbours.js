// What one badly behaved client does to the latency of the others.
import { Child, until } from '../../tests/support/index.js';
import { step, warmUp, withStage } from '../measure.js';
import { NEIGHBOURS, NEIGHBOUR_PROGRAM, addNotes } from '../neighbour.js';
import { HEADLINE } from '../workloads.js';

/** A real client has a machine of its own, so this one gets only the CPU time that is spare. */
async function stepBeside(stage, kind, order) {
  const command = [process.execPath, NEIGHBOUR_PROGRAM, kind, stage.server.wsUrl, stage.db.url];
  const neighbour = new Child('chrt', ['--idle', '0', ...command]);
  try {
    await until(() => neighbour.stdout || neighbour.assertRunning());
    await warmUp(stage, order.rate);
    neighbour.process.stdin.write('go');
    const measured = await step(stage, order);
    neighbour.assertRunning();
    return measured;
  } finally {
    await neighbour.kill('SIGKILL');
  }
}

const ratioFor = (kind) => `p99 beside one ${kind} client ÷ without`;
const p99 = ({ latency }) => latency.p99Ms ?? Infinity;

function neighbours(system, { cluster, rates: [rate] = [500], seconds, users = 1000 }) {
  const plain = HEADLINE.owner.define(users);
  const setup = `${plain.setup} ${addNotes(50_000)}`;
  return withStage(cluster, system, { ...plain, tables: 'items, notes', setup }, async (stage) => {
    const p99Beside = async (kind) => p99(await stepBeside(stage, kind, { rate, seconds }));
    const alone = await p99Beside('nobody');
    const figures = { 'p99 without, ms': alone };
    for (const kind of Object.keys(NEIGHBOURS)) {
      figures[ratioFor(kind)] = (await p99Beside(kind)) / alone;
    }
    return { figures };
  });
}

export default {
  neighbours: {
    title: 'OWNER at 500/s',
    takes: 18,
    targets: Object.keys(NEIGHBOURS).map((kind) => [ratioFor(kind), '≤', 2]),
    measure: neighbours,
  },
};
