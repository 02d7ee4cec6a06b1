// Results as plain JSON, which a server puts into a page and the browser resumes from.

import { queryKey, rowsQuery, specOf, type Query, type QuerySpec } from './query.js';
import { CONNECTING, combine, withRow, type AnyRow, type Result } from './result.js';
import { parseStored, type StoredRows } from './rows.js';

export interface Snapshot {
  /** Whose rows these are. A client with another user's token does not show them. */
  readonly user: string;
  readonly results: Readonly<Record<string, StoredRows>>;
}

/** A query's result in a snapshot: `stale`, or `connecting` if the snapshot does not hold it. */
export function readSnapshot<Row = AnyRow>(
  snapshot: Snapshot | null | undefined,
  query: Query<Row>,
): Result<Row> {
  const read = (text: QuerySpec['count'] | null): Result<unknown> | undefined => {
    if (typeof text !== 'string') return undefined;
    const stored = snapshot?.results[queryKey(text)];
    if (!stored) return CONNECTING;
    return { rows: parseStored(stored).map(({ row }) => row), status: 'stale', error: null };
  };
  const spec = specOf(query);
  return withRow(spec, combine(spec, read(rowsQuery(spec)), read(spec.count))) as Result<Row>;
}
