// What a write costs PostgreSQL in Rowcast's backends, at 20 writes a second.
//
// The unit is that cost for a write that one user sees in a plain window. It is measured once for
// each run, so a cost in units says more about the query than about the machine. A shape that
// needs more than 50 ms a write has its writes merged, and so costs more than it shows.
import { sleep, until } from '../tests/support/index.js';
import { bytesOf, withFollowers } from './follower.js';
import { backendStopwatch, oncePerRun, stopwatch } from './measure.js';
import { keptDatabase, withSystem } from './systems.js';
import { owner } from './workloads.js';

const RATE = 20;
/** PostgreSQL settles on a plan for a prepared statement after five runs. */
const WARM_UP_WRITES = 12;

const AT_WORK = `SELECT FROM pg_stat_activity WHERE application_name LIKE 'rowcast%'
                 AND backend_type = 'client backend' AND state = 'active'`;

/** Numbers never repeat, because later runs use the same database. */
let written = 0;

/** Calls `act(count so far)` at a steady rate, whether or not earlier calls have ended. */
export function atRate(rate, seconds, act) {
  const length = Math.max(1, Math.round(rate * seconds));
  return Promise.all(Array.from({ length }, (_, i) => sleep((i * 1000) / rate).then(() => act(i))));
}

export const write = (db, sql) => db.query(sql.replaceAll('$1', ++written));

/** Unlike a `sync`, this gives the database no work. */
export async function settled(server) {
  await sleep(1000 / RATE);
  const isIdle = async () =>
    (await server.metrics()).views_behind === 0 && !(await server.db.superuser(AT_WORK)).length;
  await until(isIdle, 'the server to catch up');
}

/** Gives `work(server, followers)` the workload's users, subscribed, and checks them afterwards. */
export async function withScene(cluster, system, workload, work) {
  return withSystem(await keptDatabase(cluster, workload), system, workload, (server) =>
    withFollowers(server, workload, (followers) => work(server, followers)),
  );
}

async function printStatements(cluster, count) {
  const rows = await cluster.query(`
    SELECT calls, total_plan_time AS plan, total_exec_time AS run, query FROM pg_stat_statements
    ORDER BY total_plan_time + total_exec_time DESC LIMIT 5`);
  const each = (value) => (value / count).toFixed(2);
  for (const { calls, plan, run, query } of rows) {
    const text = query.replace(/\s+/g, ' ').slice(0, 700);
    console.error(`  ${each(calls)} calls, ${each(plan)} ms planning, ${each(run)} ms: ${text}`);
  }
}

/** The cost of each of the `count` things that `work` does, until the server has caught up. */
export async function costOfEach(server, followers, { cluster, statements }, count, work) {
  if (statements) await cluster.query('SELECT pg_stat_statements_reset()');
  const [reads, bytes] = [await server.readsSoFar(), bytesOf(followers)];
  const serverUs = stopwatch(() => [server.pid]);
  const backendsUs = await backendStopwatch(server.db);

  await work();
  await settled(server);

  const cost = {
    'PostgreSQL, ms': (await backendsUs()) / 1000 / count,
    'Server, ms': serverUs() / 1000 / count,
    Reads: ((await server.readsSoFar()) - reads) / count,
    Bytes: (bytesOf(followers) - bytes) / count,
  };
  if (statements) await printStatements(cluster, count);
  return cost;
}

function costOfWrites(system, options, workload, seconds) {
  return withScene(options.cluster, system, workload, async (server, followers) => {
    const act = () => write(server.db, workload.write);
    await atRate(2 * RATE, WARM_UP_WRITES / (2 * RATE), act);
    await settled(server);

    const count = Math.round(RATE * seconds);
    const work = () => atRate(RATE, seconds, act);
    return { figures: await costOfEach(server, followers, options, count, work) };
  });
}

export const measureUnit = oncePerRun((system, options) =>
  costOfWrites(system, { ...options, statements: false }, owner(100), options.stepSeconds),
);

/** A scenario for a workload `define(users)`, whose `target` is in units. */
export function shape({ title, target, users, define, takes = 3 }) {
  return {
    title,
    takes,
    targets: target ? [['Units', '≤', target]] : [],
    async measure(system, options) {
      const unitMs = (await measureUnit(system, options)).figures['PostgreSQL, ms'];
      const workload = define(options.users ?? users, options);
      const { figures, wrong } = await costOfWrites(system, options, workload, options.seconds);
      return { figures: { Units: figures['PostgreSQL, ms'] / unitMs, ...figures }, wrong };
    },
  };
}
