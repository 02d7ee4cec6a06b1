// A websocket client that keeps no history, so that one process can hold thousands.
import { once } from 'node:events';
import WebSocket from 'ws';
import { signToken, until, user } from '../tests/support/index.js';

const PATIENCE_MS = 60_000;

export const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));

export class Client {
  #unread = [];
  #wake = () => {};
  #tcp;

  static async open(server, path) {
    const client = new Client(`${server.wsUrl}${path}`);
    await once(client.socket, 'open');
    return client;
  }

  static async signIn(server, claims) {
    const client = await Client.open(server, '/live/v1');
    client.send({ type: 'auth', token: signToken(claims) });
    return client;
  }

  constructor(url) {
    this.socket = new WebSocket(url)
      .on('upgrade', (response) => (this.#tcp = response.socket))
      .on('message', (data) => this.#receive(JSON.parse(data)))
      .on('close', (code) => this.#receive({ type: 'error', closed: code }))
      .on('error', () => {});
  }

  #receive(message) {
    this.#unread.push(message);
    this.#wake();
  }

  async #arrival() {
    const timer = setTimeout(() => this.#receive({ type: 'error', silent: true }), PATIENCE_MS);
    await new Promise((resolve) => (this.#wake = resolve));
    clearTimeout(timer);
  }

  send(message) {
    this.socket.send(JSON.stringify(message));
  }

  /** Waits for the next message of one of these types, or Phoenix events. An error is thrown. */
  async next(...types) {
    for (;;) {
      if (!this.#unread.length) await this.#arrival();
      const message = this.#unread.shift();
      if (message.type === 'error' || message.payload?.status === 'error') {
        throw new Error(JSON.stringify(message));
      }
      if (types.includes(message.type ?? message.event)) return message;
    }
  }

  /** Gives the first rows. */
  async subscribe(query, id = 'a') {
    this.send({ type: 'subscribe', id, query });
    return (await this.next('rows')).rows.map(({ row }) => row);
  }

  /** Leaves without a word, as when a network fails. */
  reset() {
    this.#tcp.resetAndDestroy();
  }
}

/** Waits until the server has let go of every subscription. */
export const deserted = (server) =>
  until(async () => {
    const { subscriptions, views } = await server.metrics();
    return subscriptions + views === 0;
  }, 'the subscriptions to end');

/** Waits until the server has heard of every commit, and no view is behind. */
export async function caughtUp(server) {
  const client = await Client.signIn(server, user(0));
  client.send({ type: 'sync', id: 's' });
  await client.next('synced');
  client.reset();
  await until(async () => (await server.metrics()).views_behind === 0, 'the views to catch up');
}
