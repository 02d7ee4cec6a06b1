// Turns stored results into Markdown. A table shows what was measured and leaves out the rest.
import { keptUp } from './measure.js';
import { NEIGHBOURS } from './neighbour.js';
import { MODES, SCENARIOS } from './scenarios.js';
import { HEADLINE, VARIANTS } from './workloads.js';

const figure = (value) =>
  Number.isFinite(value) ? value.toLocaleString('en', { maximumSignificantDigits: 3 }) : 'n/a';
const delay = (ms) => (ms == null ? 'lost' : figure(ms));
const cpuUs = (step) => step.serverUs + step.postgresUs;
const lostAsInfinite = (ms) => ms ?? Infinity;

function table(heading, rows) {
  const line = (cells) => `| ${cells.join(' | ')} |`;
  const rule = `|${'---|'.repeat(heading.length)}`;
  return rows.length ? [line(heading), rule, ...rows.map(line)].join('\n') : '';
}

/** Each `[scenario, system, run]`. */
const everyRun = (runs) =>
  Object.keys(SCENARIOS).flatMap((name) =>
    Object.entries(runs[name] ?? {}).map(([system, run]) => [name, system, run]),
  );

const bestRate = (run) => run.steps.findLast(keptUp)?.rate ?? 0;

function describeBest(run) {
  if (!run?.steps) return run ? 'failed' : '';
  if (!bestRate(run)) return `under ${figure(run.steps[0].rate)}/s`;
  return `${figure(bestRate(run))}/s${keptUp(run.steps.at(-1)) ? ' or more' : ''}`;
}

function describeLead({ trigger, postgraphile: peer }) {
  if (!trigger?.steps || !peer?.steps) return '';
  return bestRate(peer)
    ? `${figure(bestRate(trigger) / bestRate(peer))}×`
    : `over ${figure(bestRate(trigger) / peer.steps[0].rate)}×`;
}

function headline(runs) {
  const row = ([name, { title }]) => [
    title,
    ...[...MODES, 'postgraphile'].map((system) => describeBest(runs[name][system])),
    describeLead(runs[name]),
  ];
  return table(
    ['Highest rate with p99 under 1 s', 'Triggers', 'WAL', 'PostGraphile', 'Triggers ÷ peer'],
    Object.entries(HEADLINE)
      .filter(([name]) => runs[name])
      .map(row),
  );
}

const at = (run, rate) => run?.steps?.find((step) => step.rate === rate);
const first = (run) => run?.steps?.[0];
/** NaN, which is "not measured", unless both are there. */
const ratio = (of, a, b) => (a && b ? of(a) / of(b) : NaN);
const p99 = (step) => (step ? lostAsInfinite(step.latency.p99Ms) : NaN);

/** `[what, '≤' or '≥', bound or bounds by mode, value(runs of a scenario by name, mode)]` */
const TARGETS = [
  ['OWNER with a filter at 1,000/s: p99, ms', '≤', 25, (of) => p99(at(of('owner-filter'), 1000))],
  ...Object.entries(HEADLINE).map(([name, { title, target }]) => [
    `${title} at ${figure(target[0])}/s: p99, ms`,
    '≤',
    target[1],
    (of) => {
      const gaveOut = of(name)?.steps?.some((step) => step.rate < target[0] && !keptUp(step));
      return gaveOut ? Infinity : p99(at(of(name), target[0]));
    },
  ]),
  ['Memory per subscriber, KB', '≤', 15, (of) => of('many-users')?.kbPerSubscriber],
  ['Subscribes a second', '≥', 3000, (of) => of('many-users')?.subscribesPerSecond],
  [
    'CPU per write, 10,000 users ÷ 100',
    '≤',
    1.5,
    (of) => ratio(cpuUs, first(of('many-users')), first(of('few-users'))),
  ],
  [
    'p50 at light load ÷ bare LISTEN',
    '≤',
    2,
    (of) => ratio((step) => step.latency.p50Ms, first(of('light')), first(of('light', 'floor'))),
  ],
  [
    'CPU per message ÷ bare `send()`',
    '≤',
    1.5,
    (of) => of('fan-out')?.messageUs / of('fan-out')?.floorUs,
  ],
  ...[
    [1, { trigger: 0.75, wal: 0.85 }],
    [32, { trigger: 0.65, wal: 0.75 }],
  ].map(([count, bounds]) => [
    `Inserts captured ÷ uncaptured, ${count} at once`,
    '≥',
    bounds,
    (of) => of('writers')?.captured?.[count] / of('writers')?.uncaptured?.[count],
  ]),
  [
    'Inserts with Rowcast stopped ÷ uncaptured, 32 at once',
    '≥',
    { trigger: 0.85, wal: 0.85 },
    (of) => of('writers')?.stopped?.[32] / of('writers')?.uncaptured?.[32],
  ],
  [
    'Unroutable policy at its highest rate: CPU per subscriber per write, µs',
    '≤',
    2.7,
    (of) => {
      const step = of('unroutable')?.steps?.findLast(keptUp);
      return step ? cpuUs(step) / of('unroutable').users : NaN;
    },
  ],
  [
    'Million-row UPDATE: commit to last client, ms',
    '≤',
    1000,
    (of) => (of('million')?.others ? lostAsInfinite(of('million').reflectedMs) : NaN),
  ],
  ...Object.entries(VARIANTS)
    .filter(([, { likePlain }]) => likePlain)
    .map(([name, { title }]) => [
      `${title}: CPU per write ÷ OWNER's`,
      '≤',
      2,
      (of) => ratio(cpuUs, first(of(name)), at(of('owner'), first(of(name))?.rate)),
    ]),
  ...Object.keys(NEIGHBOURS).map((kind) => [
    `p99 beside one ${kind} client ÷ without`,
    '≤',
    2,
    (of) => ratio(p99, of('neighbours')?.beside?.[kind], of('neighbours')?.beside?.nobody),
  ]),
];

function targets(runs) {
  const row = ([what, sign, bounds, value]) => {
    const cell = (mode) => {
      const measured = value((name, system = mode) => runs[name]?.[system]) ?? NaN;
      const bound = bounds[mode] ?? bounds;
      if (Number.isNaN(measured)) return '';
      const met = sign === '≤' ? measured <= bound : measured >= bound;
      const text = Number.isFinite(measured) ? figure(measured) : 'fell behind';
      return met ? text : `**${text}: missed**`;
    };
    const target = [...new Set(MODES.map((mode) => figure(bounds[mode] ?? bounds)))].join(', ');
    return [what, `${sign} ${target}`, ...MODES.map(cell)];
  };
  const rows = TARGETS.map(row).filter((cells) => cells.slice(2).some(Boolean));
  return table(['Measure', 'Target', 'Triggers', 'WAL'], rows);
}

const timings = ({ latency, serverUs, postgresUs }) => [
  delay(latency.p50Ms),
  delay(latency.p99Ms),
  figure(serverUs),
  figure(postgresUs),
];
const TIMINGS = ['p50, ms', 'p99, ms', 'Server CPU, µs', 'PostgreSQL CPU, µs'];

function points(runs) {
  const rows = everyRun(runs).flatMap(([name, system, run]) => {
    const { title } = SCENARIOS[name];
    const beside = Object.entries(run.beside ?? {});
    return [
      ...(run.steps ?? []).map((step) => [title, step]),
      ...beside.map(([who, step]) => [`${title}: ${who}`, step]),
    ].map(([label, step]) => [
      label,
      system,
      figure(step.rate),
      ...timings(step),
      figure(step.commit.p99Ms),
    ]);
  });
  return table(['Workload', 'System', 'Writes/s', ...TIMINGS, 'Commit p99, ms'], rows);
}

function subscribers(runs) {
  const rows = everyRun(runs)
    .filter(([name, , run]) => run.users && (name in HEADLINE || name === 'many-users'))
    .map(([name, system, run]) => [
      SCENARIOS[name].title,
      system,
      figure(run.subscribesPerSecond),
      figure(run.kbPerSubscriber),
    ]);
  return table(['Workload', 'System', 'Subscribes/s', 'KB per subscriber'], rows);
}

function rest(runs) {
  const rows = Object.entries(runs.rest?.trigger?.requests ?? {}).map(([kind, result]) => [
    kind,
    figure(result.latency.count / result.seconds),
    ...timings(result),
  ]);
  return table(['REST, 16 connections', 'Requests/s', ...TIMINGS], rows);
}

const OTHERS = [
  ['writers', 'Inserts/s at 1 writer, uncaptured', (run) => run.uncaptured[1]],
  ['writers', 'Inserts/s at 1 writer, captured', (run) => run.captured[1]],
  ['writers', 'Inserts/s at 32 writers, uncaptured', (run) => run.uncaptured[32]],
  ['writers', 'Inserts/s at 32 writers, captured', (run) => run.captured[32]],
  ['writers', 'Inserts/s at 32 writers, Rowcast stopped', (run) => run.stopped?.[32]],
  ['fan-out', 'Server CPU per message, µs', (run) => run.messageUs],
  ['fan-out', 'CPU per bare `send()`, µs', (run) => run.floorUs],
  [
    'million',
    'Slowest update of other sockets around a million-row UPDATE, ms',
    (run) => run.others.slowestMs,
  ],
  ['start-up', 'First start with 200 tables, until ready, ms', (run) => run.firstMs],
  ['start-up', 'Later start with 200 tables, until ready, ms', (run) => run.againMs],
];

function others(runs) {
  const cell = (run, value) => (run && !run.error ? figure(value(run)) : '');
  const rows = OTHERS.filter(([name]) => runs[name]).map(([name, what, value]) => [
    what,
    ...MODES.map((mode) => cell(runs[name][mode], value)),
  ]);
  return table(['Measure', 'Triggers', 'WAL'], rows);
}

function crowds(runs) {
  const rows = everyRun(runs).flatMap(([name, system, { figures = {} }]) =>
    Object.entries(figures).map(([what, value], i) => [
      i ? '' : `${SCENARIOS[name].title}${system === 'wal' ? ', WAL' : ''}`,
      what,
      delay(value),
    ]),
  );
  return table(['Case', 'Measure', 'Result'], rows);
}

/** Less than this is lost among the pages that the allocator had spare. */
const LEAST_KB = 512;

function growth(runs) {
  const cells = (usual, large, of) => {
    const times = ratio(of, large, usual);
    return [
      `${figure(of(usual))} → ${figure(of(large))}`,
      times <= 10 ? figure(times) : `**${figure(times)}**`,
    ];
  };
  const rows = everyRun(runs).flatMap(([, system, { dimensions = {} }]) =>
    Object.entries(dimensions).map(([what, [usual, large]]) => [
      `${what}${system === 'wal' ? ', WAL' : ''}`,
      `${figure(usual.size)} → ${figure(large.size)}`,
      ...cells(usual, large, ({ cpuMs }) => cpuMs),
      ...cells(usual, large, ({ kb }) => Math.max(kb, LEAST_KB) / 1024),
    ]),
  );
  return table(['What grows', 'Size', 'Server CPU, ms', 'Ratio', 'Memory, MB', 'Ratio'], rows);
}

/** Runs that failed, or that left a client with a result other than PostgreSQL's. */
export function faults(runs) {
  return everyRun(runs).flatMap(([name, system, { error, wrong = 0, others }]) => {
    const differing = wrong + (others?.wrong ?? 0);
    if (error) return [{ name, system, what: `failed: ${error.split('\n')[0]}` }];
    return differing ? [{ name, system, what: `${differing} results differed at the end` }] : [];
  });
}

function checks(runs) {
  const lines = faults(runs).map(({ name, system, what }) => `- \`${name}\`, ${system}: ${what}`);
  return lines.length
    ? `Every client's result equalled PostgreSQL's answer, except:\n\n${lines.join('\n')}`
    : "Every client's result equalled PostgreSQL's answer.";
}

/** The report's parts, by the names that docs/performance.md uses for them. */
export function report({ machine, runs }) {
  return {
    machine,
    headline: headline(runs),
    targets: targets(runs),
    points: points(runs),
    subscribers: subscribers(runs),
    rest: rest(runs),
    others: others(runs),
    crowds: crowds(runs),
    growth: growth(runs),
    feed: runs.feed?.feed?.table ?? '',
    checks: checks(runs),
  };
}
