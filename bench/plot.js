// p99 latency against write rate as SVG: a panel for each headline workload, on logarithmic axes.
import { spread } from './spread.js';
import { HEADLINE } from './workloads.js';

const SERIES = {
  trigger: { label: 'Rowcast, triggers', colour: '#2563eb' },
  wal: { label: 'Rowcast, WAL', colour: '#0d9488' },
  postgraphile: { label: 'PostGraphile 4', colour: '#d97706' },
};
const PANEL = { width: 430, height: 270, left: 62, right: 25, top: 34, bottom: 46 };
const LEGEND_HEIGHT = 40;
const RATES = [1, 10, 100, 1000, 10_000, 100_000];
const DELAYS_MS = [1, 10, 100, 1000, 10_000];

const share = (value, decades) =>
  Math.min(Math.max(Math.log10(value) / (decades.length - 1), 0), 1);
const x = (rate) =>
  Math.round(PANEL.left + share(rate, RATES) * (PANEL.width - PANEL.left - PANEL.right));
const y = (ms) =>
  Math.round(PANEL.top + (1 - share(ms, DELAYS_MS)) * (PANEL.height - PANEL.top - PANEL.bottom));

const text = (left, top, words, more = '') =>
  `<text x="${left}" y="${top}" ${more}>${words}</text>`;
const dot = (left, top, colour, fill = colour) =>
  `<circle cx="${left}" cy="${top}" r="3.5" stroke="${colour}" fill="${fill}"/>`;

function grid() {
  const line = (path) => `<path d="${path}" stroke="#e5e7eb"/>`;
  return [
    ...RATES.flatMap((rate) => [
      line(`M${x(rate)} ${y(1)}V${y(Infinity)}`),
      text(x(rate), y(1) + 16, rate.toLocaleString('en'), 'text-anchor="middle"'),
    ]),
    ...DELAYS_MS.flatMap((ms) => [
      line(`M${x(1)} ${y(ms)}H${x(Infinity)}`),
      text(x(1) - 7, y(ms) + 4, ms < 1000 ? `${ms} ms` : `${ms / 1000} s`, 'text-anchor="end"'),
    ]),
  ];
}

/** A dot is the median of the runs, and its bar their range. A run that ended earlier has failed. */
function curve(runs, colour) {
  const ladders = runs.filter(({ steps }) => steps).map(({ steps }) => steps);
  const rates = [...new Set(ladders.flat().map(({ rate }) => rate))].sort((a, b) => a - b);
  const points = rates.map((rate, i) => ({
    left: x(rate),
    ...spread(ladders.map((steps) => steps[i]?.latency.p99Ms ?? null)),
  }));
  const line = points.map(({ left, median }) => [left, y(median)]).join(' ');
  return [
    `<polyline points="${line}" fill="none" stroke="${colour}" stroke-width="2"/>`,
    ...points.flatMap(({ left, median, low, high }) => [
      `<path d="M${left} ${y(low)}V${y(high)}" stroke="${colour}"/>`,
      dot(left, y(median), colour, median < 1000 ? colour : '#fff'),
    ]),
  ];
}

function panel(title, runs, index) {
  const left = (index % 2) * PANEL.width;
  const top = LEGEND_HEIGHT + Math.floor(index / 2) * PANEL.height;
  return [
    `<g transform="translate(${left} ${top})">`,
    text(x(1), 22, `${title}: p99`, 'font-size="14" font-weight="600"'),
    text(x(300), y(1) + 34, 'writes a second', 'text-anchor="middle"'),
    ...grid(),
    ...Object.entries(SERIES).flatMap(([system, { colour }]) =>
      curve(runs?.[system] ?? [], colour),
    ),
    '</g>',
  ];
}

export function plot(runs) {
  const keys = [
    ...Object.values(SERIES),
    { label: 'failed', colour: '#6b7280', fill: '#fff' },
  ];
  const lines = [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${2 * PANEL.width} ${LEGEND_HEIGHT + 2 * PANEL.height}" font-family="sans-serif" font-size="12" fill="#1f2937">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...keys.flatMap(({ label, colour, fill }, i) => [
      dot(PANEL.left + 160 * i, 22, colour, fill),
      text(PANEL.left + 160 * i + 10, 26, label),
    ]),
    ...Object.entries(HEADLINE).flatMap(([name, { title }], i) => panel(title, runs[name], i)),
    '</svg>',
  ];
  return `${lines.join('\n')}\n`;
}
