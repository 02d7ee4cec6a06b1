import { useCallback, useSyncExternalStore } from 'react';
import type { AnyRow, Rowcast } from './client.js';
import { queryText, type Query } from './query.js';
import { CONNECTING, type Result } from './subscription.js';

/**
 * A query's result, for as long as the component is mounted. A builder may be made anew in each
 * render. A null query, and rendering on a server, stay `connecting` and open no socket.
 */
export function useLiveQuery<Row = AnyRow>(client: Rowcast, query: Query<Row> | null): Result<Row> {
  const text = query === null ? null : queryText(query);
  const subscribe = useCallback(
    (changed: () => void) => (text === null ? () => {} : client.subscribe(text, changed)),
    [client, text],
  );
  return useSyncExternalStore(
    subscribe,
    () => (text === null ? CONNECTING : client.result<Row>(text)),
    () => CONNECTING,
  );
}
