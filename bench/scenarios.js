// Every scenario by name. To add one, put a file in scenarios/ whose default export is like this:
//
//   export default {
//     echo: {
//       title: 'What is measured',
//       systems: ['trigger'],      // The default. Others are 'wal' and 'postgraphile'.
//       takes: 5,                  // About how many seconds one run of one system lasts.
//       targets: [['p99, ms', '≤', 50]],
//       async measure(system, { cluster, seconds, smoke, users, rates }) {
//         return { figures: { 'p99, ms': 12 }, wrong: 0 };
//       },
//     },
//   };
//
// `wrong` counts results that differed from PostgreSQL's answer. A figure of null means that the
// system fell behind. Every figure is printed and stored; those with a target go on the page. A
// bound may be given by mode, as `{ trigger: 1, wal: 2 }`.
import assert from 'node:assert/strict';
import fs from 'node:fs';

/** Scenarios run in the page's order and then the rest, so that a run can be cut short. */
const FIRST = ['ladders', 'shapes', 'trips', 'rest', 'app', 'renewals', 'other-shapes', 'feed'];

const folder = new URL('scenarios/', import.meta.url);
const files = fs.readdirSync(folder).map((file) => file.replace(/\.js$/, ''));

const all = [];
for (const group of new Set([...FIRST.filter((name) => files.includes(name)), ...files])) {
  const { default: scenarios } = await import(new URL(`${group}.js`, folder));
  for (const [name, scenario] of Object.entries(scenarios)) {
    assert.ok(!all.some(([other]) => other === name), `two scenarios are called ${name}`);
    const isOnPage = FIRST.includes(group) || scenario.targets?.length > 0;
    all.push([name, { systems: ['trigger'], takes: 10, targets: [], ...scenario, group, isOnPage }]);
  }
}

export const SCENARIOS = Object.fromEntries(all.sort(([, a], [, b]) => b.isOnPage - a.isOnPage));
