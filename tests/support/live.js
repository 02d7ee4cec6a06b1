// A client of /live/v1 that follows the protocol to the letter and remembers all that it was sent.
import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { inflateSync } from 'node:zlib';
import WebSocket from 'ws';
import { parseExact } from './json.js';
import { resumeOf, valueTexts, withColumns } from './resume.js';
import { signToken } from './tokens.js';
import { Hopeless, eventually, until } from './wait.js';

function patched(entries, { remove = [], put = [] }) {
  const dropped = new Set([...remove, ...put.map((entry) => entry.key)]);
  const result = entries.filter((entry) => !dropped.has(entry.key));
  let previous = -1;
  for (const { key, index, row } of put) {
    assert.ok(index > previous && index <= result.length, `index ${index} is out of place`);
    result.splice(index, 0, { key, row });
    previous = index;
  }
  const same = (a, b) => a === b || JSON.stringify(a) === JSON.stringify(b);
  const changed = result.length !== entries.length || result.some((e, i) => !same(e, entries[i]));
  assert.ok(changed, 'a patch left the result as it was');
  return result;
}

const UPDATES = ['rows', 'patch', 'resumed'];

/** The text of each message for a subscription that has `options`. */
const sources = new WeakMap();

const inflated = (data) =>
  `${data.subarray(0, data.indexOf('\n'))}${inflateSync(data.subarray(data.indexOf('\n') + 1))}`;

export class Subscription {
  /** `{ key, row }` in order, or null before the first `rows`. */
  entries = null;
  /** The message that ended it. */
  error = null;
  messages = [];
  /** Each row's JSON by key, if it has `options`. */
  #texts = new Map();

  constructor(client, id, query, options) {
    this.options = options;
    this.client = client;
    this.id = id;
    this.query = query;
  }

  get rows() {
    return this.entries?.map((entry) => entry.row);
  }

  /** What another subscription needs to resume from this one's rows. It must have `options`. */
  get held() {
    return this.entries?.map(({ key }) => ({ key, text: this.#texts.get(key) })) ?? [];
  }

  /** One column of every row. */
  column(name) {
    return this.rows.map((row) => row[name]);
  }

  /** Waits until the rows equal `expected`. */
  becomes(expected, timeoutMs) {
    return eventually(() => {
      this.client.assertOpen();
      if (this.error) throw new Hopeless(`${this.query} ended: ${JSON.stringify(this.error)}`);
      assert.deepEqual(this.rows, expected);
    }, timeoutMs);
  }

  /** Waits until the rows equal what `sql` gives this client's user now. Sends no `sync`. */
  async matches(sql, values) {
    await this.becomes(await this.client.server.db.selectAs(this.client.claims, sql, values));
  }

  /** Waits for the error that ends it. */
  failure() {
    return until(() => this.error ?? this.client.assertOpen(), `an error for ${this.query}`);
  }

  async unsubscribe() {
    await this.client.request(
      { type: 'unsubscribe', id: this.id },
      (m) => m.type === 'unsubscribed' && m.id === this.id,
    );
  }

  /** Sends its `subscribe`. */
  ask(byRows = this.options?.byRows) {
    const { compress, columns, held, forge = (resume) => resume } = this.options ?? {};
    const resume = held && forge(resumeOf(held, { byRows }));
    const { id, query } = this;
    this.client.send({ type: 'subscribe', id, query, compress, columns, resume });
  }

  /** Notes the texts of a message's rows, and gives the rows, with each `set` made whole. */
  #wholeRows(message, entries = []) {
    if (!this.options) return entries;
    const texts = valueTexts(sources.get(message));
    return entries.map(({ set, ...entry }, at) => {
      assert.ok(!set || this.options.columns, 'columns came unasked');
      const text = set ? withColumns(this.#texts.get(entry.key), texts[at]) : texts[at];
      this.#texts.set(entry.key, text);
      return { ...entry, row: parseExact(text) };
    });
  }

  #resume(message) {
    const kept = this.options.held.filter((_, at) => !message.drop?.includes(at));
    for (const { key, text } of kept) this.#texts.set(key, text);
    this.entries = kept.map(({ key, text }) => ({ key, row: parseExact(text) }));
    if (message.put)
      this.entries = patched(this.entries, { put: this.#wholeRows(message, message.put) });
  }

  apply(message) {
    this.messages.push(message);
    assert.equal(this.error, null, 'a message followed the error');
    if (message.type === 'error') {
      this.error = message;
    } else if (message.type === 'rows') {
      const keys = new Set(message.rows.map((entry) => entry.key));
      assert.equal(keys.size, message.rows.length, 'two rows share a key');
      this.entries = this.#wholeRows(message, message.rows);
    } else if (message.type === 'resumed') {
      this.#resume(message);
    } else if (message.type === 'differs') {
      this.replaces = true;
      this.ask(true);
    } else if (this.entries) {
      const put = this.#wholeRows(message, message.put);
      this.entries = patched(this.entries, { ...message, put });
    } else {
      assert.ok(this.replaces, 'a patch came before the first rows');
    }
  }
}

/** Emits `snapshot` whenever its results have changed together, and `message` for each message. */
export class LiveClient extends EventEmitter {
  /** Every message's text, joined by line ends. */
  raw = '';
  messages = [];
  subscriptions = new Map();
  claims = null;
  /** The latest `status` message. */
  status = null;
  /** `{ code, reason }` once the socket has closed. */
  closed = null;
  /** The first breach of the protocol, or the first exception of a listener. */
  violation = null;
  #held = [];
  #ids = 0;

  /** `options` are those of `ws`, such as `headers`. */
  static async open(server, options) {
    const client = new LiveClient(server, options);
    await once(client.socket, 'open');
    return client;
  }

  constructor(server, options) {
    super();
    this.server = server;
    this.socket = new WebSocket(`${server.wsUrl}/live/v1`, options)
      .on('message', (data, isBinary) => this.#receive(isBinary ? inflated(data) : `${data}`))
      .on('close', (code, reason) => (this.closed = { code, reason: reason.toString() }))
      .on('error', () => {});
  }

  /** Sends an object as JSON, and a string as it is. */
  send(message) {
    this.socket.send(typeof message === 'string' ? message : JSON.stringify(message));
  }

  /** Waits for a message that `accepts`, from number `from` on. */
  received(accepts, from = 0) {
    const find = () => this.messages.slice(from).find(accepts) ?? this.assertOpen();
    return until(find, `a message where ${accepts}`);
  }

  /** Sends a message, and waits for a later one that `accepts`. */
  request(message, accepts) {
    this.send(message);
    return this.received(accepts, this.messages.length);
  }

  /** Gives the answer, `authenticated` or `error`. `null` signs out. */
  auth(claims, token = claims && signToken(claims)) {
    this.claims = claims;
    const answers = (m) => m.type === 'authenticated' || (m.type === 'error' && m.id === undefined);
    return this.request({ type: 'auth', token }, answers);
  }

  /**
   * Subscribes without waiting. `options` may have the protocol's `compress` and `columns`; `held`
   * rows to resume from, at once `byRows`; and `forge(resume)`, which changes what is sent for them.
   */
  start(query, id = `q${++this.#ids}`, options = undefined) {
    const subscription = new Subscription(this, id, query, options);
    subscription.replaces = this.subscriptions.has(id);
    this.subscriptions.set(id, subscription);
    subscription.ask();
    return subscription;
  }

  /** Subscribes and waits for the first rows. */
  async subscribe(query, id, options) {
    const subscription = this.start(query, id, options);
    const answered = () => subscription.entries ?? subscription.error ?? this.assertOpen();
    await until(answered, `the first rows of ${query}`);
    assert.ok(subscription.entries, `${query}: ${JSON.stringify(subscription.error)}`);
    return subscription;
  }

  /** Subscribes to a query that must be refused, and gives the error. */
  refused(query) {
    return this.start(query).failure();
  }

  async sync() {
    const id = `s${++this.#ids}`;
    await this.request({ type: 'sync', id }, (m) => m.type === 'synced' && m.id === id);
  }

  /** The messages that arrive from now until `action` has ended and a `sync` has returned. */
  async messagesDuring(action) {
    await this.sync();
    const from = this.messages.length;
    await action();
    await this.sync();
    return this.messages.slice(from).filter((message) => message.type !== 'synced');
  }

  close() {
    this.socket.terminate();
  }

  assertSound() {
    if (this.violation) throw this.violation;
  }

  assertOpen() {
    this.assertSound();
    this.server.assertRunning();
    if (this.closed) throw new Hopeless(`the socket closed: ${JSON.stringify(this.closed)}`);
  }

  #receive(text) {
    this.raw += `${text}\n`;
    try {
      const message = parseExact(text);
      if (this.subscriptions.get(message.id)?.options) sources.set(message, text);
      this.messages.push(message);
      this.emit('message', message);
      this.#held.push(message);
      if (!message.more) this.#show(this.#held.splice(0));
    } catch (cause) {
      this.violation ??= new Hopeless(`${cause.message}, at ${text.slice(0, 2000)}`, { cause });
    }
  }

  #show(messages) {
    for (const message of messages) {
      const { type, id } = message;
      if (type === 'status') this.status = message;
      if (type === 'unsubscribed') this.subscriptions.delete(id);
      if ([...UPDATES, 'differs', 'error'].includes(type))
        this.subscriptions.get(id)?.apply(message);
    }
    if (messages.some(({ type }) => UPDATES.includes(type))) this.emit('snapshot');
  }
}
