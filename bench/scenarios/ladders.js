// The headline workloads at rising rates, until each system fails.
import { climb, keptUp, withStage } from '../measure.js';
import { MODES } from '../systems.js';
import { HEADLINE } from '../workloads.js';

const p99At = (rate) => `p99 at ${rate.toLocaleString('en')}/s, ms`;

/** The given rates, and then twice the last for as long as anyone asks. */
function* doubling(rates) {
  yield* rates;
  for (let rate = 2 * rates.at(-1); ; rate *= 2) yield rate;
}

function figuresOf(steps, unreached) {
  const best = steps.findLast(keptUp);
  return {
    'Highest rate': best?.rate ?? 0,
    ...Object.fromEntries(steps.map(({ rate, latency }) => [p99At(rate), latency.p99Ms ?? null])),
    ...Object.fromEntries(unreached.map((rate) => [p99At(rate), null])),
  };
}

const ladder = ({ title, define, modes = MODES, rates, peerRates, targets }) => ({
  title,
  systems: [...modes, 'postgraphile'],
  takes: 20,
  rateTargets: targets,
  targets: targets.map(([rate, ms]) => [p99At(rate), '≤', ms]),
  measure(system, options) {
    const own = system === 'postgraphile' ? peerRates : rates;
    return withStage(options.cluster, system, define(options.users ?? 1000), async (stage) => {
      const steps = await climb(stage, options.rates ?? doubling(own), options.stepSeconds);
      const unreached = options.rates ? [] : own.filter((rate) => rate > steps.at(-1).rate);
      return { steps, figures: figuresOf(steps, unreached) };
    });
  },
});

export default Object.fromEntries(Object.entries(HEADLINE).map(([name, it]) => [name, ladder(it)]));
