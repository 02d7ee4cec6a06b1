// OWNER with one thing changed, at one high rate. A second of that gives enough writes.
import { climb, cpuUs, oncePerRun, stepFigures, withStage } from '../measure.js';
import { VARIANTS, owner } from '../workloads.js';

const RATIO = "CPU per write ÷ OWNER's";

function hold(system, options, { define, users = 1000, rate = 1000 }) {
  return withStage(options.cluster, system, define(options.users ?? users), async (stage) => ({
    steps: await climb(stage, options.rates ?? [rate], options.seconds / 2),
  }));
}

const holdPlain = oncePerRun((system, options) => hold(system, options, { define: owner }));

const variant = (definition) => ({
  title: definition.title,
  takes: 3,
  targets: definition.targets ?? (definition.likePlain ? [[RATIO, '≤', 2]] : []),
  async measure(system, options) {
    const run = await hold(system, options, definition);
    const step = run.steps.at(-1);
    const figures = { ...stepFigures(step), 'CPU per user per write, µs': cpuUs(step) / run.users };
    if (definition.likePlain) {
      figures[RATIO] = cpuUs(step) / cpuUs((await holdPlain(system, options)).steps.at(-1));
    }
    return { ...run, figures };
  },
});

const manyUsers = {
  title: 'OWNER, 10,000 users',
  takes: 11,
  targets: [
    ['Memory per subscriber, KB', '≤', 15],
    ['Subscribes a second', '≥', 3000],
    ["CPU per write ÷ 100 users'", '≤', 1.5],
  ],
  async measure(system, options) {
    const few = await hold(system, options, { define: owner, users: 100 });
    const many = await hold(system, options, { define: owner, users: 10_000 });
    const figures = {
      ...stepFigures(many.steps[0]),
      'Memory per subscriber, KB': many.kbPerSubscriber,
      'Subscribes a second': many.subscribesPerSecond,
      "CPU per write ÷ 100 users'": cpuUs(many.steps[0]) / cpuUs(few.steps[0]),
    };
    return { ...many, wrong: few.wrong + many.wrong, figures };
  },
};

export default {
  'many-users': manyUsers,
  ...Object.fromEntries(Object.entries(VARIANTS).map(([name, it]) => [name, variant(it)])),
};
