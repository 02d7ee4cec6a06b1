// A consumer of the change feed, as a service manager would keep one running, and the check that
// its file holds every change exactly once.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { Rowcast, eventually, parseExact, runRowcast, tempDir } from '../support/index.js';

export class Consumer {
  #folder = tempDir();
  #generation = 0;
  #process = null;

  constructor(application, env) {
    this.application = application;
    this.env = env;
  }

  get file() {
    return path.join(this.#folder, `${this.#name}.jsonl`);
  }

  get #name() {
    return `consumer_${this.#generation}`;
  }

  get #args() {
    return ['feed', this.#name, '--tables', 'messages', '--out', this.file];
  }

  /** Starts under a new name, with a snapshot. Nothing may be written meanwhile. */
  async startAfresh() {
    this.#generation++;
    const { code, stderr } = await this.runOnce();
    assert.equal(code, 0, stderr);
    this.application.committedMessages.clear();
    this.start();
  }

  runOnce() {
    return runRowcast([...this.#args, '--once'], { env: this.env });
  }

  start(wrapper) {
    this.#process = new Rowcast(this.#args, { env: this.env, wrapper });
    return this.#process;
  }

  async kill() {
    await this.#process?.kill('SIGKILL');
  }

  async restartIfEnded() {
    if (!this.#process.exit) return;
    const { stderr } = await this.#process.wait();
    assert.doesNotMatch(stderr, /\bgap\b/i);
    this.start();
  }

  async assertComplete() {
    const table = await this.application.db.query('SELECT id, mark FROM messages');
    await eventually(async () => {
      await this.restartIfEnded();
      const events = fs.readFileSync(this.file, 'utf8').split('\n').slice(0, -1).map(parseExact);
      const marks = new Set(events.map((event) => event.after?.mark));
      const lost = [...this.application.committedMessages].filter((mark) => !marks.has(mark));
      assert.deepEqual(lost, [], `the feed lacks ${lost.length} versions:\n${this.#process.log}`);
      assert.equal(new Set(events.map((event) => event.position)).size, events.length, 'repeated');
      assert.deepEqual(replay(events), new Map(table.map(({ id, mark }) => [id, mark])));
    });
  }
}

/** The mark of each row that is left after `events`. */
function replay(events) {
  const rows = new Map();
  for (const { op, key, after } of events) {
    if (op === 't') rows.clear();
    if (op === 'd') rows.delete(key.id);
    if (['r', 'c', 'u'].includes(op)) rows.set(key.id, after.mark);
  }
  return rows;
}
