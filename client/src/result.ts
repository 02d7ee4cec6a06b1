// What listeners are given, and how it is made from the results of a query's subscriptions.

import { RowcastError } from './error.js';
import type { QuerySpec } from './query.js';
import { NO_ROWS } from './rows.js';

export type AnyRow = Record<string, unknown>;

/**
 * - `connecting`: there are no rows yet.
 * - `live`: the rows follow the database.
 * - `stale`: the rows are the last known, and the client is working to catch up.
 * - `error`: the query or the token was refused, and there are no rows.
 */
export type Status = 'connecting' | 'live' | 'stale' | 'error';

export interface Result<Row> {
  readonly rows: readonly Row[];
  readonly status: Status;
  /** Why the status is not `live`, once that is known. */
  readonly error: RowcastError | null;
  /** With `single()`, `maybeSingle()` and `rpc()`. */
  readonly row?: Row | null;
  /** With the `count` option: the number of rows without the limit. Null until it is known. */
  readonly count?: number | null;
  /** With `paged`. */
  readonly hasMore?: boolean;
  readonly loadingMore?: boolean;
  /** The rows hold optimistic guesses, and other changes wait until those are confirmed. */
  readonly pending?: true;
  /** With `keepPrevious`: the rows are still those of the last query. */
  readonly previous?: true;
}

export type Listener<Row> = (result: Result<Row>) => void;

export const CONNECTING: Result<never> = Object.freeze({
  rows: NO_ROWS,
  status: 'connecting',
  error: null,
});

const WORST_FIRST: Status[] = ['error', 'connecting', 'stale', 'live'];

/** Joins the results of a spec's two queries, either of which it may lack. `size` cuts a list. */
export function combine(
  spec: QuerySpec,
  rows: Result<unknown> | undefined,
  count: Result<unknown> | undefined,
  size = spec.pageSize,
): Result<unknown> {
  const rank = ({ status }: Result<unknown>) => WORST_FIRST.indexOf(status);
  const { status, error } = !rows || (count && rank(count) < rank(rows)) ? count! : rows;
  const isKnown = status === 'live' || status === 'stale';
  const all = (isKnown && rows?.rows) || NO_ROWS;
  const counts = (count?.rows ?? all) as { count: number }[];
  const counted = count && !spec.countsGroups ? counts[0]?.count : counts.length;
  return {
    rows: size && all.length > size ? all.slice(0, size) : all,
    status,
    error,
    ...(spec.count && { count: isKnown ? Number(counted) : null }),
    ...(size && { hasMore: all.length > size, loadingMore: false }),
  };
}

/** Adds `row` where the spec asks for one. The wrong number of rows is an error while it lasts. */
export function withRow({ one }: QuerySpec, result: Result<unknown>): Result<unknown> {
  if (!one) return result;
  const { rows, status } = result;
  const lacksRow = one === 'single' && !rows.length && (status === 'live' || status === 'stale');
  if (!lacksRow && (one === 'first' || rows.length < 2)) return { ...result, row: rows[0] ?? null };

  const error = new RowcastError('not_one_row', `${one}() found ${rows.length} rows`, {
    hint: lacksRow ? 'use maybeSingle() if the row may be missing' : 'filter by a unique column',
  });
  return { ...result, rows: NO_ROWS, row: null, status: 'error', error };
}

/** `next`, but with the objects of `shown` wherever they say the same, so that nothing redraws. */
export function reuse<Row>(shown: Result<Row>, next: Result<Row>): Result<Row> {
  const sameRows =
    next.rows === shown.rows ||
    (next.rows.length === shown.rows.length && next.rows.every((row, i) => row === shown.rows[i]));
  const sameError =
    next.error?.code === shown.error?.code && next.error?.message === shown.error?.message;
  const merged = {
    ...next,
    rows: sameRows ? shown.rows : next.rows,
    error: sameError ? shown.error : next.error,
  };
  const names = Object.keys({ ...shown, ...merged }) as (keyof Result<Row>)[];
  return names.every((name) => merged[name] === shown[name]) ? shown : merged;
}
