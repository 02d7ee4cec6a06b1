// One query on the socket, shared by everyone who listens to it.

import type { Backoff } from './backoff.js';
import type { RowcastError } from './error.js';
import type { Update } from './protocol.js';
import { NO_ROWS, Rows } from './rows.js';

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
}

export type Listener<Row> = (result: Result<Row>) => void;

export const CONNECTING: Result<never> = Object.freeze({
  rows: NO_ROWS,
  status: 'connecting',
  error: null,
});

export class Subscription {
  result: Result<unknown> = CONNECTING;
  /** Each listener, with the last result that it was given. */
  readonly listeners = new Map<Listener<unknown>, Result<unknown> | null>();
  /** Sending it would cost every other query the socket again. */
  oversized = false;
  #rows: Rows | null = null;
  #status: Status = 'connecting';
  #error: RowcastError | null = null;

  constructor(
    readonly id: string,
    readonly query: string,
    readonly backoff: Backoff,
  ) {}

  get refused(): boolean {
    return this.#status === 'error';
  }

  apply(update: Update): void {
    this.#rows ??= new Rows();
    if (update.type === 'rows') this.#rows.replace(update.rows);
    else this.#rows.patch(update.remove ?? [], update.put ?? []);
    this.backoff.reset();
    this.#become('live', null);
  }

  /** Keeps the rows, which are no longer known to be right. */
  interrupt(error: RowcastError): void {
    this.#become(this.#rows ? 'stale' : 'connecting', error);
  }

  refuse(error: RowcastError): void {
    this.#rows = null;
    this.#become('error', error);
  }

  forget(): void {
    this.oversized = false;
    this.#rows = null;
    this.#become('connecting', null);
  }

  #become(status: Status, error: RowcastError | null): void {
    this.#status = status;
    this.#error = error;
  }

  /** Brings `result` up to date. `outage` is why the server has lost the database, if it has. */
  settle(outage: RowcastError | null): void {
    const rows = this.#rows?.array ?? NO_ROWS;
    const status = outage && this.#status === 'live' ? 'stale' : this.#status;
    const error = this.#error ?? outage;
    const shown = this.result;
    if (rows !== shown.rows || status !== shown.status || error !== shown.error)
      this.result = { rows, status, error };
  }

  /** Listeners may subscribe, leave, sign out or throw meanwhile: each gets the latest, once. */
  notify(): void {
    for (const [listener, given] of this.listeners) {
      if (given === this.result) continue;
      this.listeners.set(listener, this.result);
      try {
        listener(this.result);
      } catch (error) {
        queueMicrotask(() => {
          throw error;
        });
      }
    }
  }
}
