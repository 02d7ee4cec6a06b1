// What one badly behaved client does to the latency of the others.
import { Child, until } from '../tests/support/index.js';
import { step, warmUp, withStage } from './measure.js';
import { NEIGHBOURS, NEIGHBOUR_PROGRAM, addNotes } from './neighbour.js';
import { HEADLINE } from './workloads.js';

const TURNS = 5;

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

const p99 = ({ latency }) => latency.p99Ms ?? Number.MAX_VALUE;
const median = (steps) => steps.sort((a, b) => p99(a) - p99(b))[steps.length >> 1];

/** They take turns, because a p99 of a few milliseconds drifts with the machine. */
export function neighbours(system, options) {
  const { cluster, rates: [rate] = [500], seconds, smoke, users = 1000 } = options;
  const plain = HEADLINE.owner.define(users);
  const setup = `${plain.setup} ${addNotes(50_000)}`;
  const kinds = ['nobody', ...Object.keys(NEIGHBOURS)];
  return withStage(cluster, system, { ...plain, tables: 'items, notes', setup }, async (stage) => {
    const steps = Object.fromEntries(kinds.map((kind) => [kind, []]));
    for (let turn = 0; turn < (smoke ? 1 : TURNS); turn++) {
      for (const kind of kinds) steps[kind].push(await stepBeside(stage, kind, { rate, seconds }));
    }
    return { beside: Object.fromEntries(kinds.map((kind) => [kind, median(steps[kind])])) };
  });
}
