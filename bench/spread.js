// The median and range of a figure over several runs, as numbers and as text.

/** Null, which is how a system that fell behind is stored, counts as infinite. */
export function spread(values, worst = Infinity) {
  const sorted = values.map((value) => value ?? Infinity).sort((a, b) => a - b || 0);
  // Of an even number of runs, the worse of the middle two counts.
  const middle = worst > 0 ? sorted.length >> 1 : (sorted.length - 1) >> 1;
  return { median: sorted[middle], low: sorted[0], high: sorted.at(-1) };
}

export const figure = (value) =>
  Number.isFinite(value) ? value.toLocaleString('en', { maximumSignificantDigits: 3 }) : 'fell behind';

export function describe({ median, low, high }) {
  const [from, to] = [low, high].map(figure);
  return from === to ? from : `${figure(median)} (${from}–${to})`;
}

/** Null if there are no samples. */
export const percentile = (samples, share) =>
  samples.toSorted((a, b) => a - b)[Math.floor(share * samples.length)] ?? null;
