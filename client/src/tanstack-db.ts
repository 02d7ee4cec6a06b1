// A TanStack DB collection that holds one live query's rows.

import type { CollectionConfig, SyncConfig } from '@tanstack/db';
import type { Rowcast, SubscribeOptions } from './client.js';
import { specOf, type Query } from './query.js';
import type { Result } from './result.js';

export interface RowcastCollectionConfig<Row extends object, Key extends string | number>
  extends Omit<CollectionConfig<Row, Key>, 'sync' | 'utils'>, SubscribeOptions {
  rowcast: Rowcast;
  query: Query<Row>;
}

/**
 * Options for `createCollection`. After `onInsert`, `onUpdate` or `onDelete`, the optimistic state
 * stays until the collection holds the write. `utils.result()` tells whether the rows are live.
 */
export function rowcastCollectionOptions<Row extends object, Key extends string | number>({
  rowcast,
  query,
  initial,
  ...config
}: RowcastCollectionConfig<Row, Key>): CollectionConfig<Row, Key> & {
  utils: { result(): Result<Row> };
} {
  const spec = specOf(query);

  const sync: SyncConfig<Row, Key>['sync'] = ({ begin, write, commit, markReady, markError }) => {
    let held = new Map<Key, Row>();
    let wasReady = false;

    const show = ({ rows, status, error }: Result<Row>) => {
      const before = held;
      held = new Map(rows.map((row) => [config.getKey(row), row]));
      const removed = [...before.keys()].filter((key) => !held.has(key));
      const changed = [...held].filter(([key, row]) => row !== before.get(key));

      if (removed.length || changed.length) {
        begin();
        for (const key of removed) write({ type: 'delete', key });
        for (const [key, value] of changed)
          write({ type: before.has(key) ? 'update' : 'insert', value });
        void commit();
      }

      // A collection that fails ends the live queries on it, so a later refusal only empties it.
      if (status === 'error' && !wasReady) markError(error);
      if (status === 'live' || status === 'stale') {
        wasReady = true;
        markReady();
      }
    };
    return rowcast.subscribe(spec, show, { initial });
  };

  const confirmed = <Params>(handler: ((params: Params) => unknown) | undefined) =>
    handler &&
    (async (params: Params) => {
      await handler(params);
      await rowcast.sync();
    });

  return {
    ...config,
    sync: { sync, rowUpdateMode: 'full' },
    onInsert: confirmed(config.onInsert),
    onUpdate: confirmed(config.onUpdate),
    onDelete: confirmed(config.onDelete),
    utils: { result: () => rowcast.result(spec) },
  };
}
