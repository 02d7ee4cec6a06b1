// Turns one socket's data into messages, in the order of arrival. Inflating is asynchronous, so
// whatever follows a compressed message waits for it. Otherwise nothing waits.

import { reportLater } from './error.js';
import { parseExactly, partsAt } from './json.js';
import type { KeyedRow, ServerMessage } from './protocol.js';

export const canInflate = (): boolean => typeof DecompressionStream === 'function';

export class Decoder {
  /** Settles when everything added so far has been handled. Null if it has been. */
  #backlog: Promise<void> | null = null;
  #stopped = false;

  constructor(
    readonly received: (message: ServerMessage) => void,
    readonly failed: () => void,
  ) {}

  add(data: string | ArrayBuffer): void {
    if (typeof data === 'string') return this.after(() => this.#parse(data));
    this.#queue(async () => {
      const text = await inflate(data).catch(() => '');
      if (!this.#stopped) this.#parse(text);
    });
  }

  /** Runs `step` once the messages before it have been handled. */
  after(step: () => void): void {
    if (this.#backlog) this.#queue(step);
    else if (!this.#stopped) step();
  }

  /** Drops whatever still waits. */
  stop(): void {
    this.#stopped = true;
  }

  #queue(step: () => void | Promise<void>): void {
    const backlog = (this.#backlog = Promise.resolve(this.#backlog).then(async () => {
      if (!this.#stopped) await step();
      if (this.#backlog === backlog) this.#backlog = null;
    }));
  }

  #parse(text: string): void {
    let message: ServerMessage;
    try {
      message = parseMessage(text);
    } catch {
      return this.failed();
    }

    // A message that was not applied would leave results behind, so a new socket must catch up.
    try {
      this.received(message);
    } catch (error) {
      reportLater(error);
      this.failed();
    }
  }
}

/** A binary message is the start of its text, a line feed, and the rest in zlib's format. */
async function inflate(data: ArrayBuffer): Promise<string> {
  const bytes = new Uint8Array(data);
  const cut = bytes.indexOf(10);
  const rest = new Blob([bytes.subarray(cut + 1)]).stream();
  const text = await new Response(rest.pipeThrough(new DecompressionStream('deflate'))).text();
  return new TextDecoder().decode(bytes.subarray(0, cut)) + text;
}

/** Parses a message, and gives each of its rows its own text. */
export function parseMessage(text: string): ServerMessage {
  const message = Object(parseExactly(text));
  const entries: KeyedRow[] | undefined = message.type === 'rows' ? message.rows : message.put;
  if (Array.isArray(entries)) {
    const values = partsAt(text, 3).filter((member) => /^"(row|set)":/.test(member));
    entries.forEach((entry, at) => (entry.text = values[at]?.slice('"row":'.length) ?? ''));
  }
  return message;
}
