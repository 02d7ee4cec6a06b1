// The model test. In each *episode* an application writes and migrates while viewers come, go and
// change identity, all at once. Then every result must become what PostgreSQL gives that user,
// unprompted: nobody sends `sync`. Most episodes are tiny, so that a later write cannot cover up a
// missed one. The seed decides every choice, though not how they interleave.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { alice, createDatabase, eventually } from '../support/index.js';
import { Application } from './application.js';
import { firstPolicies, randomMigration } from './migrations.js';
import { FUNCTIONS, LISTED } from './tables.js';
import { Viewer } from './viewer.js';
import { firstRows, randomApiWrite, randomTransaction } from './writes.js';

const VIEWERS = 6;
const STEPS_IN_REPORT = 30;

export const SERVER_SETTINGS = { ROWCAST_TABLES: LISTED, ROWCAST_FUNCTIONS: FUNCTIONS, ROWCAST_ANON_ROLE: 'anon' };

/** Writers deadlock each other now and then. */
export const POSTGRES_SETTINGS = { deadlock_timeout: '50ms' };

export async function createApplication(random, cluster) {
  const schema = fs.readFileSync(new URL('schema.sql', import.meta.url), 'utf8');
  const application = new Application(await createDatabase({ schema, cluster }));
  const forgiving = (sql) => `BEGIN ${sql}; EXCEPTION WHEN foreign_key_violation THEN END;`;
  const rows = `DO $$ BEGIN ${firstRows(random).map(forgiving).join('\n')} END $$`;
  await application.migrate([...firstPolicies(random), rows].join(';'));
  return application;
}

/** Waits for all, so that nothing still runs when the first failure is reported. */
export async function together(tasks) {
  const failure = (await Promise.allSettled(tasks)).find(({ status }) => status === 'rejected');
  if (failure) throw failure.reason;
}

export class Model {
  #steps = [];

  constructor(random, application, instances) {
    this.random = random;
    this.application = application;
    this.instances = instances;
    this.viewers = Array.from(
      { length: VIEWERS },
      (_, i) => new Viewer(random, instances[i % instances.length], application),
    );
  }

  async connect() {
    await together(this.viewers.map((viewer) => viewer.connect()));
    await this.converge();
  }

  /** `afterFault` allows for a dead connection that is only found when it is next used. */
  async episode({ migrate = false, afterFault = false } = {}) {
    const { random } = this;
    const busy = migrate || random.chance(0.25);
    this.note('-- episode');
    await together([
      this.write(busy ? 4 : 1, busy ? 6 : 1),
      random.chance(0.2) && !afterFault && this.#writeThroughApi(),
      migrate && this.#migrate(),
      ...this.viewers
        .filter(() => random.chance(busy ? 0.3 : 0.05))
        .map((viewer) => this.#act(viewer)),
    ]);
    await this.converge({ recover: afterFault });
  }

  /** Each of `writers` runs up to `length` transactions. */
  write(writers, length) {
    const { random } = this;
    const script = () => random.several(1, length, () => randomTransaction(random));
    return together(
      random.several(writers, writers, script).map(async (transactions) => {
        for (const transaction of transactions) {
          this.note(
            `${transaction.statements.join('; ')}${transaction.commit ? '' : '; ROLLBACK'}`,
          );
          await this.application.write(transaction);
        }
      }),
    );
  }

  /** With `recover`, viewers reconnect and resubscribe where the server has told them to. */
  converge({ recover = false, timeoutMs } = {}) {
    return together(
      this.viewers.map(async (viewer) => {
        const expected = await viewer.expected();
        await eventually(async () => {
          if (recover) await viewer.recover();
          viewer.assertShows(expected);
        }, timeoutMs);
      }),
    );
  }

  /** What holds even during a fault: each viewer becomes right, or learns that it is not. */
  rightOrTold() {
    return together(
      this.viewers.map(async (viewer) => {
        const expected = await viewer.expected();
        const untold = ([id]) => !viewer.client.subscriptions.get(id).error?.retry;
        await eventually(
          () => viewer.knowsItIsStale || viewer.assertShows(expected.filter(untold)),
        );
      }),
    );
  }

  note(step) {
    this.#steps = [...this.#steps.slice(1 - STEPS_IN_REPORT), step];
  }

  /** Runs `work`, and adds to its failure what is needed to understand and repeat it. */
  async explaining(work) {
    try {
      await work();
    } catch (cause) {
      const policies = await this.application.db
        .query(`SELECT format('%s %s: %s', tablename, permissive, qual) AS text FROM pg_policies`)
        .catch(() => []);
      const report = [
        cause.message,
        `Repeat with ROWCAST_SEED=${this.random.seed}. The last steps:`,
        ...this.#steps,
        'Policies:',
        ...policies.map(({ text }) => text.replace(/\s+/g, ' ')),
        ...this.instances.map(({ server }) => `Log:\n${server.log.slice(-3000)}`),
      ];
      throw new Error(report.join('\n'), { cause });
    }
  }

  async #writeThroughApi() {
    const [query, body] = randomApiWrite(this.random);
    const { server, sign } = this.random.pick(this.instances);
    this.note(`PATCH ${query} ${JSON.stringify(body)}`);
    const headers = { authorization: `Bearer ${sign(alice)}` };
    const { status, text } = await server.rest('PATCH', query, { body, headers });
    assert.equal(status, 204, text);
  }

  #migrate() {
    const sql = randomMigration(this.random);
    this.note(sql);
    return this.application.migrate(sql);
  }

  #act(viewer) {
    const [description, act] = viewer.randomAction(this.random);
    this.note(`viewer ${this.viewers.indexOf(viewer)} ${description}`);
    return act();
  }
}
