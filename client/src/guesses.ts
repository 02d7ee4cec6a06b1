// Optimistic changes to one result.
//
// A write reaches the result before its caller hears back, and nothing in a row says whose write it
// is. Guesses laid over such rows would show the write twice. So they are laid over the last result
// that cannot hold any of them, and that base moves on only while no write is in flight.

import { reportLater } from './error.js';
import type { Result } from './result.js';

/** Gives the rows as they will be after a write. It must not modify `rows`. */
export type Guess<Row> = (rows: readonly Row[]) => readonly Row[];

/** Writes that keep overlapping would hold the base for ever. After this long, new ones wait. */
const MAX_HOLD_MS = 1000;
/** A result that a write has held for this long is no longer called live. */
const STALE_MS = 3000;

interface Write {
  guess: Guess<unknown>;
  state: 'waiting' | 'sent' | 'confirmed';
  /** The guess's last input and output, so that its rows stay the same objects. */
  memo?: [readonly unknown[], readonly unknown[]];
}

export class Guesses {
  #writes: Write[] = [];
  #base: Result<unknown> | undefined;
  #heldSince = 0;
  readonly #inFlight = new Set<Promise<unknown>>();

  /** `changed` is called whenever `over` would give something else. */
  constructor(readonly changed: () => void) {}

  /** `current` with the guesses in it. */
  over(current: Result<unknown>): Result<unknown> {
    const { status, error } = current;
    const isHeld = this.#writes.some(({ state }) => state === 'sent');
    if (!isHeld) {
      this.#writes = this.#writes.filter(({ state }) => state === 'waiting');
      this.#base = current;
    }
    if (status === 'connecting' || status === 'error') this.clear();
    if (!this.#writes.length || !this.#base) return current;

    const base = this.#base;
    let { rows } = base;
    for (const write of this.#writes) {
      if (write.memo?.[0] !== rows) write.memo = [rows, write.guess(rows)];
      rows = write.memo[1];
    }
    const count = base.count == null ? {} : { count: base.count + rows.length - base.rows.length };
    const isBehind = isHeld && Date.now() - this.#heldSince >= STALE_MS;
    return { ...base, ...count, rows, status: isBehind ? 'stale' : status, error, pending: true };
  }

  clear(): void {
    this.#writes = [];
    this.#base = undefined;
  }

  /** Shows `guess` from now until `send` has failed, or `sync` has confirmed it. */
  async run<T>(guess: Guess<unknown>, send: () => PromiseLike<T>, sync: () => Promise<void>) {
    const write: Write = { guess: reportingErrors(guess), state: 'waiting' };
    this.#writes.push(write);
    this.changed();

    if (this.#inFlight.size && Date.now() - this.#heldSince > MAX_HOLD_MS) {
      const timeout = new Promise((resolve) => setTimeout(resolve, MAX_HOLD_MS));
      await Promise.race([Promise.allSettled(this.#inFlight), timeout]);
    }
    if (!this.#inFlight.size) this.#heldSince = Date.now();

    const outcome = this.#send(write, send, sync).finally(() => this.#inFlight.delete(outcome));
    this.#inFlight.add(outcome);
    return outcome as Promise<T>;
  }

  async #send(write: Write, send: () => PromiseLike<unknown>, sync: () => Promise<void>) {
    const ticker = setInterval(this.changed, MAX_HOLD_MS);
    write.state = 'sent';
    try {
      const answer = await send();
      // Builders and fetch report a refusal in their answer. A sync fails only when the rows are gone.
      const { error, ok } = Object(answer);
      if (!error && ok !== false) await sync().then(() => (write.state = 'confirmed'), ignore);
      return answer;
    } finally {
      clearInterval(ticker);
      if (write.state === 'sent') this.#writes = this.#writes.filter((other) => other !== write);
      this.changed();
    }
  }
}

function ignore(): void {}

/** A guess runs while messages are handled, which its mistakes must not interrupt. */
function reportingErrors(guess: Guess<unknown>): Guess<unknown> {
  return (rows) => {
    try {
      return guess(rows);
    } catch (error) {
      reportLater(error);
      return rows;
    }
  };
}
