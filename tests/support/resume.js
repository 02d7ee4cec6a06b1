// The parts of docs/protocol.md that need each row's own text, written apart from the client library.
import { createHash } from 'node:crypto';

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],]/g;

/** The texts of the members or items that are `depth` brackets deep. */
function partsAt(json, depth) {
  const parts = [];
  let level = 0;
  let start;
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (token[0] === '"') continue;
    if ('{['.includes(token)) level++;
    else if (level === depth && index > start) parts.push(json.slice(start, index));
    if (level === depth) start = index + 1;
    if ('}]'.includes(token)) level--;
  }
  return parts;
}

/** The text of each `row` or `set` in a message, in order. */
export const valueTexts = (message) =>
  partsAt(message, 3).flatMap((member) => member.match(/^"(?:row|set)":([^]*)/)?.[1] ?? []);

export function withColumns(row, set) {
  const nameOf = (member) => member.match(TOKEN)[0];
  const changed = partsAt(set, 1);
  const latest = (member) => changed.find((other) => nameOf(other) === nameOf(member)) ?? member;
  return `{${partsAt(row, 1).map(latest)}}`;
}

const digestOf = (text, length) =>
  createHash('sha256').update(text).digest('base64').slice(0, length);

/** The `resume` of a client that holds `held`, a list of `{ key, text }`. */
export function resumeOf(held, { byRows }) {
  const records = held.map(({ key, text }) => `${key}\0${text}\0`);
  const digest = digestOf(records.join(''), 24);
  if (!byRows) return { digest, count: held.length };
  return { digest, rows: records.map((record) => digestOf(digest + record, 12)).join('') };
}
