// One query as its listeners see it: the subscriptions for its rows and its count, with any
// optimistic guesses on top.
//
// A paged list is one query whose limit grows, so it is always one snapshot and cannot double or
// skip a row. The longer query resumes from the rows of the shorter one, which is shown meanwhile.

import { reportLater, type RowcastError } from './error.js';
import { Guesses } from './guesses.js';
import { queryKey, rowsQuery, type QuerySpec } from './query.js';
import { CONNECTING, combine, reuse, withRow, type Listener, type Result } from './result.js';
import { parseStored, type StoredRows } from './rows.js';
import type { Session } from './session.js';
import type { Snapshot } from './snapshot.js';
import type { Dependent, Subscription } from './subscription.js';

export class LiveQuery implements Dependent {
  result: Result<unknown> = CONNECTING;
  /** Each listener, with the last result that it was given. */
  readonly listeners = new Map<Listener<unknown>, Result<unknown> | null>();
  readonly guesses = new Guesses(() => this.#publish());

  readonly #session: Session;
  readonly #spec: QuerySpec;
  readonly #count: Subscription | undefined;
  #rows: Subscription | undefined;
  #generation: number;

  /** For a paged list: how many rows it shows, the next query, and why the last one failed. */
  #size: number | undefined;
  #longer: Subscription | undefined;
  #growthError: RowcastError | null = null;

  constructor(session: Session, spec: QuerySpec, initial: Snapshot | undefined) {
    this.#session = session;
    this.#spec = spec;
    this.#size = spec.pageSize;
    this.#generation = session.generation;

    const acquire = (text: QuerySpec['count'] | null) => {
      if (typeof text !== 'string') return undefined;
      const stored = initial?.results[queryKey(text)];
      return session.acquire(text, this, stored && { rows: parseStored(stored) });
    };
    this.#rows = acquire(rowsQuery(spec));
    this.#count = acquire(spec.count);
    this.settle();
  }

  /** Its part of a snapshot. */
  get stored(): [string, StoredRows][] {
    const parts = [this.#rows, this.#count].filter((part) => part !== undefined);
    return parts.map(({ key, stored }) => [key, stored ?? []]);
  }

  loadMore(): void {
    if (this.#longer || !this.result.hasMore) return;
    const query = rowsQuery(this.#spec, this.#size! + this.#spec.pageSize!)!;
    this.#growthError = null;
    this.#longer = this.#session.acquire(query, this, {
      rows: this.#rows!.entries ?? [],
      differs: true,
    });
    this.#publish();
  }

  end(): void {
    for (const subscription of [this.#rows, this.#count, this.#longer])
      if (subscription) this.#session.release(subscription, this);
  }

  settle(): void {
    const { outage, generation } = this.#session;
    const isReset = generation !== this.#generation;
    this.#generation = generation;
    this.#settleGrowth();

    const [rows, count] = [this.#rows?.result(outage), this.#count?.result(outage)];
    let next = this.guesses.over(combine(this.#spec, rows, count, this.#size));
    if (this.#size)
      next = { ...next, loadingMore: !!this.#longer, error: next.error ?? this.#growthError };
    next = withRow(this.#spec, next);

    // Listeners hear of a new user even while connecting, since they may be keeping earlier rows.
    this.result = isReset ? next : reuse(this.result, next);
  }

  /** Listeners may subscribe, leave, sign out or throw meanwhile: each gets the latest, once. */
  notify(): void {
    for (const [listener, given] of this.listeners) {
      if (given === this.result) continue;
      this.listeners.set(listener, this.result);
      try {
        listener(this.result);
      } catch (error) {
        reportLater(error);
      }
    }
  }

  #settleGrowth(): void {
    const longer = this.#longer;
    const { status, error } = longer?.result(null) ?? CONNECTING;
    if (!longer || (status !== 'live' && status !== 'error')) return;

    this.#longer = undefined;
    this.#growthError = error;
    this.#session.release(error ? longer : this.#rows!, this);
    if (error) return;
    this.#rows = longer;
    this.#size! += this.#spec.pageSize!;
  }

  #publish(): void {
    this.settle();
    this.notify();
  }
}
