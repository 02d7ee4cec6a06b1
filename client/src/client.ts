// Live queries over one connection. Updates of one database snapshot are held back until the last
// has come; then every result changes, and only then are listeners called.

import { Backoff } from './backoff.js';
import { Connection, type Options } from './connection.js';
import { RowcastError } from './error.js';
import type { Failure, ServerMessage, Update } from './protocol.js';
import { queryKey, queryText, type Query } from './query.js';
import { CONNECTING, Subscription, type Listener, type Result } from './subscription.js';
import type { TokenSource } from './token.js';

export type AnyRow = Record<string, unknown>;

interface Waiter {
  resolve(): void;
  reject(error: RowcastError): void;
}

export class Rowcast {
  readonly #connection: Connection;
  readonly #byKey = new Map<string, Subscription>();
  readonly #byId = new Map<string, Subscription>();
  readonly #syncs = new Map<string, Waiter>();
  #lastId = 0;
  #held: Update[] = [];
  /** Why the socket is down, until the next one opens. */
  #loss: { error: RowcastError; refused: boolean } | null = null;
  /** Set while the server has lost the database. */
  #outage: RowcastError | null = null;

  /** Connects at the first `subscribe` or `sync`. */
  constructor(address: string | URL, options: Options = {}) {
    this.#connection = new Connection(address, options, {
      opened: () => this.#opened(),
      renewed: () => this.#retryRefused(),
      received: (message) => this.#receive(message),
      lost: (error, refused) => this.#lost(error, refused),
      userChanged: () => this.#forget(),
    });
  }

  /** Calls `listener` now and after each change, until the returned function is called. */
  subscribe<Row = AnyRow>(query: Query<Row>, listener: Listener<Row>): () => void {
    const text = queryText(query);
    const key = queryKey(text);
    this.#connection.start();
    const subscription = this.#byKey.get(key) ?? this.#add(key, text);
    const own: Listener<unknown> = (result) => listener(result as Result<Row>);
    subscription.listeners.set(own, null);
    subscription.notify();
    return () => {
      subscription.listeners.delete(own);
      // Deferred, so that a component that mounts in place of another keeps its rows.
      queueMicrotask(() => this.#release(key, subscription));
    };
  }

  /** The current result of a query that someone is subscribed to, else `connecting`. */
  result<Row = AnyRow>(query: Query<Row>): Result<Row> {
    return (this.#byKey.get(queryKey(queryText(query)))?.result ?? CONNECTING) as Result<Row>;
  }

  /**
   * Resolves once listeners have seen everything that was committed before the call. It waits out
   * reconnects and outages, and rejects if the token is refused or the client is closed.
   */
  sync(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#connection.start();
      const id = this.#newId();
      this.#syncs.set(id, { resolve, reject });
      this.#connection.send({ type: 'sync', id });
    });
  }

  /** Signs in, or out with null. Another user's rows are gone by the time it returns. */
  setToken(token: TokenSource): void {
    this.#connection.setSource(token);
  }

  /** Calls the token function again now. Use it when the provider reports a change. */
  refreshToken(): Promise<void> {
    return this.#connection.authenticate();
  }

  /** Ends every subscription and the connection. A later `subscribe` connects again. */
  close(): void {
    this.#connection.stop();
    for (const subscription of this.#byId.values()) {
      subscription.backoff.cancel();
      subscription.listeners.clear();
    }
    this.#byId.clear();
    this.#byKey.clear();
    this.#forget();
    this.#rejectSyncs(new RowcastError('closed', 'the client was closed'));
  }

  #newId(): string {
    return (++this.#lastId).toString(36);
  }

  #add(key: string, text: string): Subscription {
    const backoff = new Backoff(this.#connection.maxBackoffMs);
    const subscription = new Subscription(this.#newId(), text, backoff);
    this.#byKey.set(key, subscription);
    this.#byId.set(subscription.id, subscription);
    if (this.#loss?.refused) subscription.refuse(this.#loss.error);
    else if (this.#loss) subscription.interrupt(this.#loss.error);
    subscription.settle(this.#outage);
    this.#request(subscription);
    return subscription;
  }

  #release(key: string, subscription: Subscription): void {
    if (subscription.listeners.size > 0 || !this.#byId.delete(subscription.id)) return;
    this.#byKey.delete(key);
    subscription.backoff.cancel();
    this.#connection.send({ type: 'unsubscribe', id: subscription.id });
  }

  #request(subscription: Subscription): void {
    subscription.backoff.cancel();
    if (subscription.oversized) return;
    this.#connection.send({ type: 'subscribe', id: subscription.id, query: subscription.query });
  }

  #opened(): void {
    this.#loss = null;
    for (const subscription of this.#byId.values()) this.#request(subscription);
    for (const id of this.#syncs.keys()) this.#connection.send({ type: 'sync', id });
  }

  /** A newer token may allow what the last one did not. */
  #retryRefused(): void {
    for (const subscription of this.#byId.values())
      if (subscription.refused) this.#request(subscription);
  }

  #receive(message: ServerMessage): void {
    switch (message.type) {
      case 'rows':
      case 'patch':
        this.#held.push(message);
        if (!message.more) this.#applyHeld();
        break;
      case 'error':
        this.#fail(message);
        break;
      case 'synced':
        this.#syncs.get(message.id)?.resolve();
        this.#syncs.delete(message.id);
        break;
      case 'status':
        this.#outage = message.live
          ? null
          : new RowcastError('unavailable', 'the server has lost the database');
        this.#publish([...this.#byId.values()]);
        break;
    }
  }

  #applyHeld(): void {
    const changed: Subscription[] = [];
    for (const update of this.#held.splice(0)) {
      const subscription = this.#byId.get(update.id);
      if (!subscription) continue;
      subscription.apply(update);
      changed.push(subscription);
    }
    this.#publish(changed);
  }

  #fail({ id, code, message, hint, retry }: Failure): void {
    const error = new RowcastError(code, message, { hint });
    this.#syncs.get(id!)?.reject(error);
    this.#syncs.delete(id!);
    const subscription = this.#byId.get(id!);
    if (!subscription) return;
    this.#held = this.#held.filter((update) => update.id !== id);
    if (retry) {
      subscription.interrupt(error);
      subscription.backoff.schedule(() => this.#request(subscription));
    } else {
      subscription.refuse(error);
    }
    this.#publish([subscription]);
  }

  #lost(error: RowcastError, refused: boolean): void {
    this.#loss = { error, refused };
    if (refused) this.#rejectSyncs(error);
    else if (error.code === 'message_too_large') this.#refuseLongest(error);
    this.#endSocket((subscription) => {
      if (refused) subscription.refuse(error);
      else if (!subscription.refused) subscription.interrupt(error);
    });
  }

  /** The server reads no id from a message over its limit, but the longest query must be one. */
  #refuseLongest(error: RowcastError): void {
    const [longest] = [...this.#byId.values()]
      .filter(({ oversized }) => !oversized)
      .sort((a, b) => b.query.length - a.query.length);
    if (!longest) return;
    longest.oversized = true;
    longest.refuse(error);
  }

  #forget(): void {
    this.#loss = null;
    this.#endSocket((subscription) => subscription.forget());
  }

  #endSocket(change: (subscription: Subscription) => void): void {
    const all = [...this.#byId.values()];
    this.#held = [];
    this.#outage = null;
    all.forEach(change);
    this.#publish(all);
  }

  #rejectSyncs(error: RowcastError): void {
    for (const waiter of this.#syncs.values()) waiter.reject(error);
    this.#syncs.clear();
  }

  #publish(subscriptions: Subscription[]): void {
    for (const subscription of subscriptions) subscription.settle(this.#outage);
    for (const subscription of subscriptions) subscription.notify();
  }
}
