// Random writes, as SQL. They do not look at the data, so some of them break a constraint.
import { TABLES, literal } from './tables.js';

const WEIGHTS = {
  messages: 8,
  members: 4,
  notes: 3,
  readings: 3,
  message_tags: 3,
  rooms: 1,
  people: 1,
  tags: 1,
};
const BY_WEIGHT = Object.entries(WEIGHTS).flatMap(([table, weight]) => Array(weight).fill(table));

const valueOf = (random, table, column) => literal(random.pick(TABLES[table].columns[column]));

const isAnyOf = (random, table, column) => `${column} = ${valueOf(random, table, column)}`;

const oneRow = (random, table) =>
  TABLES[table].key.map((column) => isAnyOf(random, table, column)).join(' AND ');

function insert(random, table, count = random.pick([1, 1, 1, 4])) {
  const columns = Object.keys(TABLES[table].columns);
  const row = () => `(${columns.map((column) => valueOf(random, table, column))})`;
  return `INSERT INTO ${table} (${columns}) VALUES ${random.several(count, count, row)} ON CONFLICT`;
}

function upsert(random, table) {
  const { key, columns } = TABLES[table];
  const assignments = Object.keys(columns).map((column) => `${column} = excluded.${column}`);
  return `${insert(random, table, 1)} (${key}) DO UPDATE SET ${assignments}`;
}

/** It may change a key, and so move a row to another partition. */
function update(random, table) {
  const column = () => random.pick(Object.keys(TABLES[table].columns));
  const rows = random.chance(0.7) ? oneRow(random, table) : isAnyOf(random, table, column());
  return `UPDATE ${table} SET ${isAnyOf(random, table, column())} WHERE ${rows}`;
}

function statement(random) {
  const table = random.pick(BY_WEIGHT);
  // Deleting a parent cascades, which would keep the other tables nearly empty if it were common.
  const isParent = WEIGHTS[table] === 1;
  if (random.chance(isParent ? 0.08 : 0.25))
    return `DELETE FROM ${table} WHERE ${oneRow(random, table)}`;
  if (isParent) return upsert(random, table);
  return random.pick([
    () => `${insert(random, table)} DO NOTHING`,
    () => upsert(random, table),
    () => update(random, table),
    () => update(random, table),
  ])();
}

/** `{ statements, commit }`. */
export function randomTransaction(random) {
  const step = () =>
    random.chance(0.08)
      ? `SAVEPOINT s; ${statement(random)}; ${random.pick(['ROLLBACK TO', 'RELEASE'])} s`
      : statement(random);
  return {
    statements: random.several(1, random.pick([1, 1, 4]), step),
    commit: random.chance(0.92),
  };
}

/** `[query, body]` for a PATCH through the REST API. */
export function randomApiWrite(random) {
  const { id, name, karma } = TABLES.people.columns;
  return [
    `people?id=eq.${random.pick(id)}`,
    { name: random.pick(name), karma: random.pick(karma) },
  ];
}

/** Statements that fill most of each table, parents first. */
export function firstRows(random) {
  const counts = {
    people: 30,
    tags: 30,
    rooms: 40,
    members: 12,
    messages: 50,
    message_tags: 50,
    notes: 24,
    readings: 24,
  };
  return Object.entries(counts).flatMap(([table, count]) =>
    random.several(count, count, () => `${insert(random, table, 1)} DO NOTHING`),
  );
}
