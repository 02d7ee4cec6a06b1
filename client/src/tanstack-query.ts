// Live queries in a TanStack Query cache. A query's `data` is Rowcast's result, and follows the
// database for as long as the query has an enabled observer.

import type { DataTag, Query as CachedQuery, QueryClient } from '@tanstack/query-core';
import type { Rowcast } from './client.js';
import type { RowcastError } from './error.js';
import { specKey, specOf, type Query, type QuerySpec } from './query.js';
import type { AnyRow, Result } from './result.js';

export interface LiveQueries {
  /** Options for `useQuery`, `useSuspenseQuery`, `prefetchQuery` and their kin. */
  options<Row = AnyRow>(
    query: Query<Row>,
  ): {
    queryKey: DataTag<readonly ['rowcast', string], Result<Row>>;
    queryFn(): Promise<Result<Row>>;
  };
  /** Stops following the cache. */
  close(): void;
}

export function liveQueries(rowcast: Rowcast, queryClient: QueryClient): LiveQueries {
  const following = new Map<CachedQuery, () => void>();

  function follow(cached: CachedQuery, isWanted: boolean): void {
    const spec = cached.meta?.rowcast as QuerySpec | undefined;
    if (!spec || isWanted === following.has(cached)) return;
    if (isWanted) {
      // Set first, because the listener is called at once and causes more cache events.
      following.set(cached, () => {});
      following.set(
        cached,
        rowcast.subscribe(spec, (result) => show(cached, result)),
      );
    } else {
      following.get(cached)!();
      following.delete(cached);
      const data = cached.state.data as Result<unknown> | undefined;
      if (data) cached.setState({ data: { ...data, status: 'stale' } });
    }
  }

  const stopWatching = queryClient.getQueryCache().subscribe((event) => {
    const { type, query } = event;
    if (type !== 'updated') return follow(query, type !== 'removed' && query.isActive());

    // What `queryFn` gave is stored a moment later, perhaps over a newer result.
    const { action } = event;
    const wasFetched = action.type === 'error' || (action.type === 'success' && !action.manual);
    if (wasFetched && following.has(query))
      show(query, rowcast.result(query.meta!.rowcast as QuerySpec));
  });
  const { detach } = rowcast.attach({
    userChanged: () => void queryClient.resetQueries({ queryKey: ['rowcast'] }),
  });

  return {
    options<Row>(query: Query<Row>) {
      const spec = specOf(query);
      return {
        queryKey: ['rowcast', specKey(spec)] as never,
        queryFn: async () => {
          const result = await firstResult(rowcast, spec);
          const isFollowed = [...following.keys()].some((it) => it.queryKey[1] === specKey(spec));
          return isFollowed ? result : { ...result, status: 'stale' as const };
        },
        meta: { rowcast: spec },
        // Rowcast retries, waits for the network and keeps unchanged rows by itself.
        staleTime: Infinity,
        retry: false,
        networkMode: 'always',
        structuralSharing: false,
      };
    },
    close() {
      stopWatching();
      detach();
      for (const cached of [...following.keys()]) follow(cached, false);
    },
  };
}

function show(cached: CachedQuery, result: Result<unknown>): void {
  const { status, error } = result;
  if (status === 'error') cached.setState({ status, error, data: undefined });
  else if (status !== 'connecting') cached.setData(result, { manual: true });
}

/** Resolves with the first rows, or rejects with what stands in their way. */
async function firstResult<Row>(rowcast: Rowcast, spec: QuerySpec<Row>): Promise<Result<Row>> {
  let unsubscribe = () => {};
  try {
    await new Promise<void>((resolve, reject: (error: RowcastError) => void) => {
      unsubscribe = rowcast.subscribe(spec, ({ status, error }) => {
        if (status === 'live' || status === 'stale') resolve();
        else if (error) reject(error);
      });
    });
    return rowcast.result(spec);
  } finally {
    unsubscribe();
  }
}
