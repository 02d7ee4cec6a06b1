// p99 latency against write rate as SVG: a panel for each headline workload, on logarithmic axes.
import { HEADLINE } from './workloads.js';

const SERIES = {
  trigger: { label: 'Rowcast, triggers', colour: '#2563eb' },
  wal: { label: 'Rowcast, WAL', colour: '#0d9488' },
  postgraphile: { label: 'PostGraphile 4', colour: '#d97706' },
};
const PANEL = { width: 430, height: 270, left: 62, right: 25, top: 34, bottom: 46 };
const LEGEND_HEIGHT = 40;
const DECADES = [1, 10, 100, 1000, 10_000];

const share = (value) => Math.min(Math.max(Math.log10(value) / (DECADES.length - 1), 0), 1);
const x = (rate) => Math.round(PANEL.left + share(rate) * (PANEL.width - PANEL.left - PANEL.right));
const y = (ms) =>
  Math.round(PANEL.height - PANEL.bottom - share(ms) * (PANEL.height - PANEL.top - PANEL.bottom));

const text = (left, top, words, more = '') =>
  `<text x="${left}" y="${top}" ${more}>${words}</text>`;
const dot = (left, top, colour, fill = colour) =>
  `<circle cx="${left}" cy="${top}" r="3.5" stroke="${colour}" fill="${fill}"/>`;

function grid() {
  return DECADES.flatMap((value) => [
    `<path d="M${x(value)} ${y(1)}V${y(Infinity)}M${x(1)} ${y(value)}H${x(Infinity)}" stroke="#e5e7eb"/>`,
    text(x(value), y(1) + 16, value.toLocaleString('en'), 'text-anchor="middle"'),
    text(
      x(1) - 7,
      y(value) + 4,
      value < 1000 ? `${value} ms` : `${value / 1000} s`,
      'text-anchor="end"',
    ),
  ]);
}

function curve(steps, colour) {
  const points = steps.map(({ rate, latency }) => [x(rate), y(latency.p99Ms ?? Infinity)]);
  return [
    `<polyline points="${points.join(' ')}" fill="none" stroke="${colour}" stroke-width="2"/>`,
    ...points.map((point, i) => dot(...point, colour, steps[i].latency.missing ? '#fff' : colour)),
  ];
}

function panel(title, runs, index) {
  const left = (index % 2) * PANEL.width;
  const top = LEGEND_HEIGHT + Math.floor(index / 2) * PANEL.height;
  return [
    `<g transform="translate(${left} ${top})">`,
    text(x(1), 22, `${title}: p99`, 'font-size="14" font-weight="600"'),
    text(x(100), y(1) + 34, 'writes a second', 'text-anchor="middle"'),
    ...grid(),
    ...Object.entries(SERIES).flatMap(([system, { colour }]) =>
      curve(runs?.[system]?.steps ?? [], colour),
    ),
    '</g>',
  ];
}

export function plot(runs) {
  const keys = [
    ...Object.values(SERIES),
    { label: 'fell behind', colour: '#6b7280', fill: '#fff' },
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
