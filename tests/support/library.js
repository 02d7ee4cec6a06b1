// Helpers for tests of the client library. It must be built: `npm run build --workspace client`.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { afterEach } from 'node:test';
import { createClient } from '@supabase/supabase-js';
import { Rowcast } from 'rowcast';
import WebSocket from 'ws';
import { ROOT } from './process.js';
import { signToken } from './tokens.js';
import { eventually } from './wait.js';

/** Call inside a suite. Gives a maker of clients that are closed after each test. */
export function libraryClients() {
  const clients = [];
  afterEach(() => clients.splice(0).forEach((client) => client.close()));
  return (address, options) => {
    const sockets = [];
    class Recorded extends WebSocket {
      sent = [];
      constructor(url) {
        super(url);
        sockets.push(this);
      }
      send(text) {
        this.sent.push(JSON.parse(text));
        super.send(text);
      }
    }
    const client = new Rowcast(address, { WebSocket: Recorded, maxBackoffMs: 200, ...options });
    const received = [];
    clients.push(client);
    client.attach({ received: (message) => received.push(message) });
    const sent = (type) => sockets.flatMap((s) => s.sent).filter((m) => m.type === type);
    return Object.assign(client, { sockets, sent, received });
  };
}

/** Subscribes, and keeps every result that the listener is given. */
export function follow(client, query, options) {
  const history = [];
  return {
    history,
    unsubscribe: client.subscribe(query, (result) => history.push(result), options),
    get now() {
      return history.at(-1);
    },
    /** Each status that it went through, without repeats. */
    get statuses() {
      return history.map(({ status }) => status).filter((status, i, all) => status !== all[i - 1]);
    },
    /** Waits for a status, and for `rows` if they are given. */
    becomes: (status, rows) =>
      eventually(() => {
        const now = history.at(-1);
        assert.equal(now.status, status, `${now.status} is not ${status}: ${now.error?.message}`);
        if (rows) assert.deepEqual(now.rows, rows);
        return now;
      }),
  };
}

export const supabaseFor = (server, claims) =>
  createClient(server.url, signToken(claims), { realtime: { transport: WebSocket } });

/** The code blocks of a part of a Markdown file, by language. The part runs from `start` to `end`. */
export function codeBlocks(file, start, end) {
  const text = fs.readFileSync(`${ROOT}/${file}`, 'utf8');
  assert.ok(text.includes(start), `${file} lacks ${start}`);
  const part = text.split(start)[1].split(end)[0];
  return Object.fromEntries([...part.matchAll(/```(\w+)\n(.*?)```/gs)].map((m) => m.slice(1)));
}

/** Imports a module's source, in which `rowcast` is the built library. */
export function importSource(source) {
  const resolved = source.replace("'rowcast'", `'${import.meta.resolve('rowcast')}'`);
  return import(`data:text/javascript,${encodeURIComponent(resolved)}`);
}
