// The real Supabase client, and a bare Phoenix socket for what that client hides.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createClient } from '@supabase/supabase-js';
import WebSocket from 'ws';
import { parseExact } from './json.js';
import { signToken } from './tokens.js';
import { until } from './wait.js';

export const PUBLISHABLE_KEY = 'sb_publishable_for_tests';

/** A client that `t`, the test, disconnects when it ends. It retries without the usual pauses. */
export function supabaseClient(t, server, { key = PUBLISHABLE_KEY, realtime, ...options } = {}) {
  const client = createClient(server.url, key, {
    auth: { persistSession: false, autoRefreshToken: false },
    realtime: { transport: WebSocket, reconnectAfterMs: () => 50, ...realtime },
    ...options,
  });
  client.realtime.socketAdapter.socket.rejoinAfterMs = () => 100;
  t.after(async () => {
    await client.removeAllChannels();
    await client.realtime.disconnect();
  });
  return client;
}

/** A client whose token is known before its first join. `useToken` changes it. */
export async function supabaseAs(t, server, claims, options) {
  let token = signToken(claims);
  const client = supabaseClient(t, server, { accessToken: async () => token, ...options });
  client.useToken = (next) => client.realtime.setAuth((token = next));
  await client.useToken(token);
  return client;
}

let channelCount = 0;

/** Remembers all that a channel's callbacks were given. */
export class Listening {
  statuses = [];
  reasons = [];
  system = [];
  /** Every binding's events, each with the `binding`'s index. */
  events = [];

  constructor(client, bindings, config) {
    this.bindings = [bindings].flat();
    this.channel = client.channel(`channel ${++channelCount}`, config && { config });
    this.bindings.forEach((binding, index) => {
      const filter = { event: '*', schema: 'public', ...binding };
      this.channel.on('postgres_changes', filter, (event) => {
        this.events.push({ ...event, binding: index });
      });
    });
    this.channel.on('system', {}, (message) => this.system.push(message));
    this.channel.subscribe((status, error) => {
      this.statuses.push(status);
      if (error) this.reasons.push(`${error.message} ${JSON.stringify(error.cause)}`);
    });
  }

  /** Waits until it has been SUBSCRIBED `times` times. */
  async subscribed(times = 1) {
    const count = () => this.statuses.filter((status) => status === 'SUBSCRIBED').length;
    await until(() => count() >= times).catch(() => assert.fail(this.reasons.join('\n')));
    return this;
  }

  /** Waits for the first failure, and gives its reason. */
  failure() {
    return until(() => this.reasons[0], `an error for ${JSON.stringify(this.bindings)}`);
  }

  /** Waits for `count` events, and takes all that there are. */
  async take(count = 1) {
    await until(() => this.events.length >= count, `${count} events`);
    return this.events.splice(0);
  }
}

export const listen = (...args) => new Listening(...args).subscribed();

export class PhoenixSocket {
  raw = '';
  messages = [];

  static async open(t, server, query = 'vsn=2.0.0') {
    const phoenix = new PhoenixSocket();
    phoenix.socket = new WebSocket(`${server.wsUrl}/realtime/v1/websocket?${query}`);
    phoenix.socket.on('message', (data) => {
      phoenix.raw += data;
      phoenix.messages.push(parseExact(data.toString()));
    });
    t.after(() => phoenix.socket.terminate());
    await once(phoenix.socket, 'open');
    return phoenix;
  }

  send(message) {
    this.socket.send(JSON.stringify(message));
  }

  /** Waits for the next message. */
  async next() {
    await until(() => this.messages.length, 'a message');
    return this.messages.shift();
  }
}
