// Keeps one authenticated socket open for ever. Whatever goes wrong (a close, silence, a refused
// or expired token, another user) has one remedy: drop the socket, fetch a token, connect again.
//
// Deadlines are wall-clock times that a ticker checks, since timers stand still while a laptop
// sleeps and overflow on a token that lasts for years.

import { Backoff } from './backoff.js';
import { RowcastError } from './error.js';
import { parseExactly } from './json.js';
import type { ClientMessage, Failure, ServerMessage } from './protocol.js';
import { renewalTime, userOf, type TokenSource } from './token.js';

export interface Options {
  /** Prefer a function: it is called before each connect and before each token expires. */
  token?: TokenSource;
  /** The WebSocket class, where there is no global one: before Node 22, that of `ws`. */
  WebSocket?: new (url: string) => unknown;
  /** The silence after which the server is pinged, and then given up. Default 10000. */
  heartbeatMs?: number;
  /** The longest wait between two attempts. Default 15000. */
  maxBackoffMs?: number;
}

export interface ConnectionEvents {
  /** A new socket takes messages. */
  opened(): void;
  /** The open socket has been given a newer token of the same user. */
  renewed(): void;
  received(message: ServerMessage): void;
  /** The socket is gone. `refused`: the server turned this client down. */
  lost(error: RowcastError, refused: boolean): void;
  userChanged(): void;
}

const TICK_MS = 500;
/** A socket that lasts this long was a success, and backoff starts over. */
const STABLE_MS = 5000;

export class Connection {
  readonly maxBackoffMs: number;
  readonly #url: string;
  readonly #WebSocket: new (url: string) => unknown;
  readonly #heartbeatMs: number;
  readonly #events: ConnectionEvents;
  readonly #backoff: Backoff;

  #source: TokenSource;
  #token: string | null = null;
  #user: string | undefined;
  /** Counts requests for a token; only the latest one's answer is used. */
  #tokenRequest = 0;
  #renewAt = Infinity;

  #ticker: ReturnType<typeof setInterval> | undefined;
  #socket: WebSocket | null = null;
  #accepted = false;
  #openedAt = Infinity;
  #pingAt = Infinity;
  #giveUpAt = Infinity;
  /** Grows with each timeout, so that a large result on a slow link gets through in the end. */
  #patience = 1;

  constructor(address: string | URL, options: Options, events: ConnectionEvents) {
    this.#url = socketUrl(address);
    this.#WebSocket = options.WebSocket ?? globalThis.WebSocket;
    this.#heartbeatMs = duration('heartbeatMs', options.heartbeatMs ?? 10_000);
    this.maxBackoffMs = duration('maxBackoffMs', options.maxBackoffMs ?? 15_000);
    this.#backoff = new Backoff(this.maxBackoffMs);
    this.#source = options.token;
    this.#events = events;
  }

  get open(): boolean {
    return this.#openedAt !== Infinity;
  }

  start(): void {
    if (this.#ticker !== undefined) return;
    if (!this.#WebSocket) {
      throw new RowcastError('bad_setting', 'this runtime has no global WebSocket', {
        hint: 'use Node 22 or later, or pass the class from the ws package as the WebSocket option',
      });
    }
    this.#ticker = setInterval(() => this.#tick(), Math.min(TICK_MS, this.#heartbeatMs / 2));
    globalThis.addEventListener?.('online', this.#hurry);
    globalThis.addEventListener?.('visibilitychange', this.#hurry);
    void this.authenticate();
  }

  stop(): void {
    clearInterval(this.#ticker);
    this.#ticker = undefined;
    globalThis.removeEventListener?.('online', this.#hurry);
    globalThis.removeEventListener?.('visibilitychange', this.#hurry);
    this.#hangUp();
  }

  /** Without an open socket the message is dropped: `opened` is the time to send it again. */
  send(message: ClientMessage): void {
    if (this.open) this.#socket?.send(JSON.stringify(message));
  }

  setSource(source: TokenSource): void {
    this.#source = source;
    // Whose token a new function gives is not known until it answers, and it may never.
    this.#setUser(typeof source === 'function' ? undefined : userOf(source || null));
    void this.authenticate();
  }

  /** Fetches a token, and uses it on the socket or on a new one. */
  async authenticate(): Promise<void> {
    if (this.#ticker === undefined) return;
    this.#backoff.cancel();
    this.#renewAt = Infinity;
    if (!this.#socket) this.#expectAnswer();
    const request = ++this.#tokenRequest;
    let token: string | null;
    try {
      token = (await (typeof this.#source === 'function' ? this.#source() : this.#source)) || null;
      if (token !== null && typeof token !== 'string') throw new TypeError('it gave no string');
    } catch (cause) {
      if (request === this.#tokenRequest) this.#tokenFailed(cause);
      return;
    }
    if (request === this.#tokenRequest) this.#useToken(token);
  }

  #tokenFailed(cause: unknown): void {
    if (this.#socket) this.#renewAt = renewalTime(this.#token);
    else this.#lose(new RowcastError('no_token', `the token function failed: ${cause}`, { cause }));
  }

  #useToken(token: string | null): void {
    const source = this.#source;
    const isNew = token !== this.#token;
    this.#token = token;
    this.#setUser(userOf(token));
    // A listener that heard of the new user may have closed the client or set another token.
    if (this.#ticker === undefined || source !== this.#source) return;
    this.#renewAt = renewalTime(token);
    if (!this.#socket) return this.#dial();
    if (!isNew || !this.open) return;
    this.send({ type: 'auth', token: this.#token });
    this.#events.renewed();
  }

  /** Another user gets another socket, so that nothing on its way to the last one is shown. */
  #setUser(user: string | undefined): void {
    const previous = this.#user;
    this.#user = user;
    if (previous === undefined || user === previous) return;
    this.#hangUp();
    this.#backoff.reset();
    this.#events.userChanged();
  }

  #dial(): void {
    let socket: WebSocket;
    try {
      socket = this.#socket = new this.#WebSocket(this.#url) as WebSocket;
    } catch (cause) {
      return this.#lose(this.#disconnected(`cannot be opened: ${cause}`));
    }
    this.#expectAnswer();
    socket.onopen = () => {
      this.#openedAt = Date.now();
      this.send({ type: 'auth', token: this.#token });
      this.#events.opened();
    };
    socket.onmessage = ({ data }) => this.#receive(data);
    socket.onerror = () => this.#lose(this.#disconnected('failed'));
    socket.onclose = ({ code }) => this.#lose(this.#disconnected(`closed with code ${code}`));
  }

  #receive(text: string): void {
    this.#giveUpAt = Infinity;
    this.#pingAt = Date.now() + this.#heartbeatMs;
    let message: ServerMessage;
    try {
      message = Object(parseExactly(text));
    } catch {
      return this.#lose(this.#disconnected('brought a message that is not JSON'));
    }
    if (message.type === 'error' && message.id === undefined) return this.#fail(message);
    if (message.type === 'authenticated') this.#accepted = true;
    if (message.type === 'rows') this.#patience = 1;
    this.#events.received(message);
  }

  // After a refused token the server would go on as anonymous, and that must not pass for the user.
  #fail({ code, message, hint, retry }: Failure): void {
    this.#lose(new RowcastError(code, message, { hint }), !this.#accepted && !retry);
  }

  #tick(): void {
    const now = Date.now();
    if (now >= this.#giveUpAt) return this.#timeOut();
    if (now >= this.#pingAt) this.#ping();
    if (now >= this.#renewAt) void this.authenticate();
  }

  #timeOut(): void {
    this.#patience = Math.min(this.#patience + 1, 12);
    this.#lose(
      this.#socket
        ? this.#disconnected('went silent')
        : new RowcastError('no_token', 'the token function did not answer in time'),
    );
  }

  /** The network or the user is back, so find out now. */
  readonly #hurry = (): void => {
    if (this.#backoff.waiting) void this.authenticate();
    else if (this.#pingAt !== Infinity) this.#ping();
  };

  #ping(): void {
    this.send({ type: 'ping' });
    this.#expectAnswer();
  }

  #expectAnswer(): void {
    this.#pingAt = Infinity;
    this.#giveUpAt = Date.now() + this.#heartbeatMs * this.#patience;
  }

  #disconnected(how: string): RowcastError {
    return new RowcastError('disconnected', `the connection to ${this.#url} ${how}`);
  }

  #lose(error: RowcastError, refused = false): void {
    if (Date.now() - this.#openedAt >= STABLE_MS) this.#backoff.reset();
    this.#hangUp();
    this.#backoff.schedule(() => void this.authenticate());
    this.#events.lost(error, refused);
  }

  #hangUp(): void {
    const socket = this.#socket;
    this.#socket = null;
    this.#tokenRequest++;
    this.#backoff.cancel();
    this.#accepted = false;
    this.#openedAt = this.#pingAt = this.#giveUpAt = this.#renewAt = Infinity;
    if (!socket) return;
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.onerror = () => {}; // `ws` throws the errors that nobody listens to.
    socket.close();
  }
}

function socketUrl(address: string | URL): string {
  if (!/^(http|ws)s?:\/\/./i.test(String(address))) {
    throw new RowcastError('bad_setting', `"${address}" is not a server's address`, {
      hint: 'write it like http://127.0.0.1:4000',
    });
  }
  const { protocol, host, pathname } = new URL(address);
  const prefix = pathname.replace(/(\/live\/v1)?\/*$/, '');
  return `${protocol.replace('http', 'ws')}//${host}${prefix}/live/v1`;
}

function duration(name: string, ms: number): number {
  if (ms > 0 && ms < 2 ** 31) return ms;
  throw new RowcastError('bad_setting', `${name} must be a positive number of milliseconds`);
}
