// Runs the benchmark's scenarios and reports on them. scripts/bench builds what this needs.
import fs from 'node:fs';
import os from 'node:os';
import { parseArgs } from 'node:util';
import { ROOT } from '../tests/support/index.js';
import { plot } from './plot.js';
import { faults, report } from './report.js';
import { MODES, SCENARIOS } from './scenarios.js';
import { startPostgres } from './systems.js';

const RESULTS = `${ROOT}/bench/results.json`;
const PAGE = `${ROOT}/docs/performance.md`;
const PLOT = `${ROOT}/docs/performance.svg`;

const HELP = `Usage: scripts/bench [OPTIONS] [SCENARIO...]

  --mode LIST    Only these of trigger, wal, postgraphile and floor
  --rate LIST    Writes a second, in place of each scenario's own
  --users N      Subscribers, likewise
  --seconds N    How long each rate is held (default: 2)
  --smoke        Tiny sizes, to see that everything runs
  --publish      Merge the results into bench/results.json and docs/performance.md
  --report       Measure nothing: report on bench/results.json

Scenarios (default: all):
${Object.entries(SCENARIOS)
  .map(([name, { title }]) => `  ${name.padEnd(15)}${title}`)
  .join('\n')}`;

function refuse(problem) {
  console.error(`error: ${problem} (see scripts/bench --help)`);
  process.exit(2);
}

function positive(text, flag) {
  return Number(text) > 0 ? Number(text) : refuse(`--${flag} cannot be "${text}"`);
}

function parseCommandLine() {
  const typed = (type, names) => names.map((name) => [name, { type }]);
  const options = Object.fromEntries([
    ...typed('string', ['mode', 'rate', 'users', 'seconds']),
    ...typed('boolean', ['smoke', 'publish', 'report', 'help']),
  ]);
  try {
    return parseArgs({ options, allowPositionals: true });
  } catch (error) {
    return refuse(error.message);
  }
}

function readOptions() {
  const { values, positionals } = parseCommandLine();
  const unknown = positionals.find((name) => !(name in SCENARIOS));
  if (unknown) refuse(`there is no scenario ${unknown}`);
  if (values.publish && (values.rate || values.users || values.smoke)) {
    refuse('--publish takes the standard rates and sizes only');
  }
  const given = { ...(values.smoke && { rate: '20', users: '40', seconds: '0.5' }), ...values };
  const modes = given.mode?.split(',');
  const badMode = modes?.find((mode) => ![...MODES, 'postgraphile', 'floor'].includes(mode));
  if (badMode) refuse(`there is no mode ${badMode}`);
  return {
    ...given,
    modes,
    names: positionals.length ? positionals : Object.keys(SCENARIOS),
    rates: given.rate?.split(',').map((rate) => positive(rate, 'rate')),
    users: given.users && Math.ceil(positive(given.users, 'users')),
    seconds: positive(given.seconds ?? 2, 'seconds'),
  };
}

/** A scenario that runs in trigger mode by default runs in WAL mode too when that is asked for. */
function systemsFor({ systems }, modes) {
  const possible = systems.includes('trigger') ? [...systems, 'wal'] : systems;
  return modes?.filter((mode) => possible.includes(mode)) ?? systems;
}

async function describeMachine(cluster) {
  const [{ server_version: version }] = await cluster.query('SHOW server_version');
  const memoryGb = Math.round(os.totalmem() / 2 ** 30);
  return (
    `Measured on ${os.availableParallelism()} cores (${os.cpus()[0].model}) with ${memoryGb} GB, ` +
    `PostgreSQL ${version.split(' ')[0]} and Node ${process.versions.node}.`
  );
}

async function measureAll(options) {
  const cluster = await startPostgres();
  const runs = {};
  for (const name of options.names) {
    for (const system of systemsFor(SCENARIOS[name], options.modes)) {
      const startedAt = Date.now();
      const run = await SCENARIOS[name]
        .measure(system, { ...options, cluster })
        .catch((error) => ({ error: error.message }));
      runs[name] = { ...runs[name], [system]: run };
      const seconds = ((Date.now() - startedAt) / 1000).toFixed(1);
      console.error(`${name}, ${system}: ${seconds} s${run.error ? `\n${run.error}` : ''}`);
    }
  }
  const machine = await describeMachine(cluster);
  await cluster.crash();
  return { machine, runs };
}

const stored = () =>
  fs.existsSync(RESULTS) ? JSON.parse(fs.readFileSync(RESULTS, 'utf8')) : { runs: {} };

function publish(fresh) {
  const results = { ...fresh, runs: stored().runs };
  for (const [name, runs] of Object.entries(fresh.runs)) {
    results.runs[name] = { ...results.runs[name], ...runs };
  }
  const rounded = (key, value) => (typeof value === 'number' ? +value.toPrecision(7) : value);
  fs.writeFileSync(RESULTS, `${JSON.stringify(results, rounded, 1)}\n`);
  fs.writeFileSync(PLOT, plot(results.runs));

  const parts = { ...report(results), plot: '![p99 latency against write rate](performance.svg)' };
  const page = fs
    .readFileSync(PAGE, 'utf8')
    .replace(
      /<!-- (\w+) -->\n[^]*?<!-- \/\1 -->/g,
      (whole, name) => `<!-- ${name} -->\n${parts[name]}\n<!-- /${name} -->`,
    );
  fs.writeFileSync(PAGE, page);
}

const options = readOptions();
if (options.help) {
  console.log(HELP);
  process.exit(0);
}
if (options.report && !fs.existsSync(RESULTS)) refuse('no results have been published');
const results = options.report ? stored() : await measureAll(options);
console.log(Object.values(report(results)).filter(Boolean).join('\n\n'));
if (options.publish) publish(results);
// The peer falls far behind at the top of its ladder, which is no fault of the run.
process.exit(faults(results.runs).some(({ system }) => system !== 'postgraphile') ? 1 : 0);
