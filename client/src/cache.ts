// Keeps results in IndexedDB between visits. The database has one owner, a user of one server, and
// holds only that user's rows: opening it for another empties it. Every transaction checks the
// owner, so a tab that has not heard of a sign-out yet can neither read nor put back anything.
//
// It is only a cache. Where IndexedDB is missing, full or slow, queries start without it.

import type { StoredRows } from './rows.js';

export interface Cache {
  /** Says whose rows follow, and drops everyone else's. */
  open(owner: string): void;
  /** Never rejects. */
  load(key: string): Promise<StoredRows | undefined>;
  /** Stores what `read` gives a little later, or removes the result if it gives nothing. */
  save(key: string, read: () => StoredRows | undefined): void;
  /** Stores now what waits to be stored. */
  flush(): void;
}

export interface CacheOptions {
  /** The database's name. Give each client of one site its own. Default `rowcast`. */
  name?: string;
  /** How many results are kept. The longest unused go first. Default 100. */
  maxResults?: number;
}

const SAVE_DELAY_MS = 500;
const LOAD_TIMEOUT_MS = 1000;
/** The owner's record. No query has a number as its key. */
const OWNER = 0;

export function indexedDbCache({ name = 'rowcast', maxResults = 100 }: CacheOptions = {}): Cache {
  const unsaved = new Map<string, () => StoredRows | undefined>();
  let database: Promise<IDBDatabase> | undefined;
  let owner: string | undefined;
  let timer: ReturnType<typeof setTimeout> | undefined;

  /** Runs `work` in one transaction, and tells it whether the rows are the current owner's. */
  async function transact<T>(work: (store: IDBObjectStore, isOwn: boolean) => Promise<T> | T) {
    const expected = owner;
    try {
      const connection = await (database ??= openDatabase(name));
      const store = connection.transaction('results', 'readwrite').objectStore('results');
      return await work(store, (await answer(store.get(OWNER))) === expected);
    } catch {
      database = undefined;
      return undefined;
    }
  }

  function flush(): void {
    clearTimeout(timer);
    timer = undefined;
    globalThis.removeEventListener?.('visibilitychange', flush);
    const results = [...unsaved].map(([key, read]) => ({ key, rows: read() }));
    unsaved.clear();
    if (!results.length) return;

    void transact(async (store, isOwn) => {
      if (!isOwn) return;
      for (const { key, rows } of results) {
        if (rows) store.put({ rows, savedAt: Date.now() }, key);
        else store.delete(key);
      }
      const oldestFirst = await answer(store.index('savedAt').getAllKeys());
      for (const key of oldestFirst.reverse().slice(maxResults)) store.delete(key);
    });
  }

  return {
    flush,

    open(next) {
      if (next !== owner) unsaved.clear();
      owner = next;
      void transact((store, isOwn) => {
        if (isOwn) return;
        store.clear();
        store.put(next, OWNER);
      });
    },

    load(key) {
      if (unsaved.has(key)) return Promise.resolve(unsaved.get(key)!());
      return new Promise((resolve) => {
        const timeout = setTimeout(resolve, LOAD_TIMEOUT_MS);
        void transact(async (store, isOwn) => (isOwn ? answer(store.get(key)) : undefined))
          .then((record) => resolve(record?.rows))
          .finally(() => clearTimeout(timeout));
      });
    },

    save(key, read) {
      unsaved.set(key, read);
      timer ??= setTimeout(flush, SAVE_DELAY_MS);
      globalThis.addEventListener?.('visibilitychange', flush);
    },
  };
}

function answer<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function openDatabase(name: string): Promise<IDBDatabase> {
  const request = indexedDB.open(name, 1);
  request.onupgradeneeded = () =>
    request.result.createObjectStore('results').createIndex('savedAt', 'savedAt');
  const database = await answer(request);
  // An open connection would block another tab that deletes the database.
  database.onversionchange = () => database.close();
  return database;
}
