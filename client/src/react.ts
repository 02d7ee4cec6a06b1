import { useCallback, useEffect, useMemo, useRef, useSyncExternalStore } from 'react';
import type { Rowcast, SubscribeOptions } from './client.js';
import { specKey, specOf, type Query, type QuerySpec } from './query.js';
import { CONNECTING, type AnyRow, type Result } from './result.js';
import { readSnapshot } from './snapshot.js';

export { useBroadcast, usePresence, useRoom } from './react-rooms.js';

export interface HookOptions extends SubscribeOptions {
  /** While a changed query is `connecting`, go on giving the last one's rows. */
  keepPrevious?: boolean;
}

/**
 * A query's result, for as long as the component is mounted. A builder may be made anew in each
 * render. A null query stays `connecting`. Rendering on a server shows `initial` and opens no socket.
 */
export function useLiveQuery<Row = AnyRow>(
  client: Rowcast,
  query: Query<Row> | null,
  { initial, keepPrevious = false }: HookOptions = {},
): Result<Row> {
  const spec = useSpec(query);
  const store = useMemo(() => storeFor(client, spec, initial), [client, spec, initial]);
  const result = useSyncExternalStore(store.subscribe, store.current, store.preloaded);
  return usePrevious(client, result, keepPrevious && spec !== null);
}

/** `useLiveQuery` for a `paged` query, with a function that adds a page. */
export function useLiveList<Row = AnyRow>(
  client: Rowcast,
  query: QuerySpec<Row> | null,
  options?: HookOptions,
): Result<Row> & { loadMore(): void } {
  const spec = useSpec(query);
  const result = useLiveQuery(client, spec, options);
  const loadMore = useCallback(() => void (spec && client.loadMore(spec)), [client, spec]);
  return useMemo(() => ({ ...result, loadMore }), [result, loadMore]);
}

/** The same object for as long as the query means the same. */
function useSpec<Row>(query: Query<Row> | null): QuerySpec<Row> | null {
  const spec = query === null ? null : specOf(query);
  return useMemo(() => spec, [spec && specKey(spec)]);
}

function storeFor<Row>(
  client: Rowcast,
  spec: QuerySpec<Row> | null,
  initial: HookOptions['initial'],
) {
  const empty = spec ? readSnapshot(null, spec) : CONNECTING;
  const preloaded = spec && initial ? readSnapshot(initial, spec) : empty;
  return {
    subscribe: (changed: () => void) =>
      spec ? client.subscribe(spec, changed, { initial }) : () => {},
    preloaded: () => preloaded,
    current(): Result<Row> {
      const result = spec ? client.result(spec) : CONNECTING;
      if (result.status !== 'connecting') return result;
      if (preloaded.status !== 'connecting' && client.accepts(initial!)) return preloaded;
      return result === CONNECTING ? empty : result;
    },
  };
}

function usePrevious<Row>(client: Rowcast, result: Result<Row>, wanted: boolean): Result<Row> {
  const { generation } = client;
  const last = useRef<{ client: Rowcast; generation: number; result: Result<Row> }>(undefined);
  useEffect(() => {
    if (!wanted || result.status === 'error') last.current = undefined;
    else if (result.status !== 'connecting') last.current = { client, generation, result };
  });

  return useMemo(() => {
    const kept = last.current;
    if (!wanted || result.status !== 'connecting') return result;
    if (kept?.client !== client || kept.generation !== generation) return result;
    return { ...kept.result, status: result.status, error: result.error, previous: true };
  }, [client, generation, result, wanted]);
}
