// A result's rows, in order and by key. Each change makes a new array and leaves earlier ones
// alone. A row that stays equal stays the same object, and so does an array of such rows.

import { parseExactly, replaceMembers, sameJson } from './json.js';
import type { KeyedRow, PlacedRow } from './protocol.js';

export const NO_ROWS: readonly never[] = Object.freeze([]);

/** Rows as a snapshot or a cache stores them: each one's key, and its JSON as the server wrote it. */
export type StoredRows = readonly (readonly [key: string, text: string])[];

const parsed = new WeakMap<StoredRows, KeyedRow[]>();

/** Parses once, so that a page's first render and its subscription have the same objects. */
export function parseStored(stored: StoredRows): KeyedRow[] {
  const rows =
    parsed.get(stored) ?? stored.map(([key, text]) => ({ key, text, row: parseExactly(text) }));
  parsed.set(stored, rows);
  return rows;
}

interface Entry extends KeyedRow {
  /** A patch has removed or moved it. Marking spares a look-up for each row that stays. */
  dropped: boolean;
}

export class Rows {
  array: readonly unknown[] = NO_ROWS;
  #entries: Entry[] = [];
  #byKey = new Map<string, Entry>();

  get entries(): readonly KeyedRow[] {
    return this.#entries;
  }

  replace(rows: readonly KeyedRow[]): void {
    const entries = rows.map((keyed) => this.#entryFor(keyed));
    this.#byKey = new Map();
    for (const entry of entries) this.#byKey.set(entry.key, entry);
    this.#adopt(entries);
  }

  patch(remove: string[], put: PlacedRow[]): void {
    const added = put.map((keyed) => this.#entryFor(keyed));
    for (const key of remove) this.#drop(key);
    for (const entry of added) {
      this.#drop(entry.key);
      this.#byKey.set(entry.key, entry);
    }

    const merged: Entry[] = [];
    let next = 0;
    for (const entry of this.#entries) {
      while (next < put.length && put[next]!.index <= merged.length) merged.push(added[next++]!);
      if (!entry.dropped) merged.push(entry);
    }
    while (next < put.length) merged.push(added[next++]!);
    this.#adopt(merged);
  }

  #entryFor({ key, row, text, set }: KeyedRow & { set?: object }): Entry {
    const held = this.#byKey.get(key);
    if (set) {
      row = { ...(held!.row as object), ...set };
      text = replaceMembers(held!.text, text);
    }
    return { key, row: held && sameJson(held.row, row) ? held.row : row, text, dropped: false };
  }

  #drop(key: string): void {
    const entry = this.#byKey.get(key);
    if (!entry) return;
    entry.dropped = true;
    this.#byKey.delete(key);
  }

  #adopt(entries: Entry[]): void {
    const before = this.array;
    const unchanged =
      entries.length === before.length && entries.every(({ row }, index) => row === before[index]);
    this.#entries = entries;
    if (!unchanged) this.array = entries.map(({ row }) => row);
  }
}
