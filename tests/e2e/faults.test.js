// The model test on two instances, a room and a feed, with faults between its episodes.
import { test } from 'node:test';
import { Deployment } from '../model/deployment.js';
import { FAULTS, SLOW_FAULTS } from '../model/faults.js';
import { Random } from '../model/random.js';
import { MODES, PATIENCE_MS } from '../support/index.js';

const QUICK_FAULTS = Object.keys(FAULTS).filter((name) => !SLOW_FAULTS.includes(name));
const COUNT = Math.ceil(process.env.ROWCAST_FAULTS / MODES.length) || QUICK_FAULTS.length;
const CHECK_FEED_EVERY = 25;

/** Every quick fault in a random order, again and again, with a slow one after each pass. */
function* faultNames(random) {
  const chosen = Object.keys(FAULTS).filter((name) => name.includes(process.env.ROWCAST_FAULT));
  while (chosen.length) yield random.pick(chosen);
  for (;;) yield* [...random.shuffled(QUICK_FAULTS), random.pick(SLOW_FAULTS)];
}

async function run(deployment) {
  const { model, consumer, instances, random, rooms } = deployment;
  const names = faultNames(random);
  await Promise.all([model.connect(), rooms.converge()]);
  for (let n = 1; n <= COUNT; n++) {
    const name = names.next().value;
    if (process.env.ROWCAST_FAULTS) console.log(`${deployment.mode} ${n}/${COUNT}: ${name}`);
    model.note(`-- fault ${n}: ${name}`);
    await rooms.during(() => FAULTS[name](deployment));

    await model.converge({ recover: true, timeoutMs: 3 * PATIENCE_MS });
    await Promise.all(instances.map(({ server }) => server.ready()));
    await Promise.all([consumer.restartIfEnded(), rooms.converge()]);
    await model.episode({ migrate: random.chance(0.1), afterFault: true });
    if (n % CHECK_FEED_EVERY === 0 || n === COUNT) await consumer.assertComplete();
  }
}

test('faults cause no leak, no lasting error and no lost event', { concurrency: true }, (t) =>
  Promise.all(
    MODES.map((mode) =>
      t.test(mode, async (t) => {
        const deployment = new Deployment(new Random(process.env.ROWCAST_SEED || mode), mode);
        t.after(() => deployment.stop());
        await deployment.start();
        await deployment.model.explaining(() => run(deployment));
      }),
    ),
  ),
);
