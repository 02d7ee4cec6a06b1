// Latency and fan-out, beside the least that any server could do.
import { climb, stepFigures, withGenerator, withStage } from '../measure.js';
import { withDatabase } from '../systems.js';
import { HEADLINE, owner } from '../workloads.js';

const NOTIFYING = `
  CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql
  AS $$ BEGIN PERFORM pg_notify('floor', NEW.id::text); RETURN NULL; END $$;
  CREATE TRIGGER announce AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION announce()`;

function listenFloor(cluster, workload, rate, seconds) {
  return withDatabase(cluster, { ...workload, setup: NOTIFYING }, (db) =>
    withGenerator('live_load', async (load) => {
      await load.ask({
        database: db.url,
        write: workload.write,
        floorRead: 'SELECT to_json(items) FROM items WHERE id = $1',
        clients: [{ first: 0, stride: 1 }],
      });
      return climb({ db, server: {}, load }, [rate], seconds);
    }),
  );
}

async function light(system, { cluster, rates: [rate] = [50], seconds, users = 1000 }) {
  const [floor] = await listenFloor(cluster, owner(users), rate, seconds);
  return withStage(cluster, system, owner(users), async (stage) => {
    const [step] = await climb(stage, [rate], seconds);
    const ratio = step.latency.p50Ms / floor.latency.p50Ms;
    return { figures: { ...stepFigures(step), 'p50 ÷ bare LISTEN': ratio } };
  });
}

/** Slow enough that each write is a message, and a send(), of its own. */
function fanOut(system, { cluster, rates: [rate] = [25], seconds, users = 1000 }) {
  return withStage(cluster, system, HEADLINE.broadcast.define(users), async (stage) => {
    const [{ serverUs, writes, messages, bytes }] = await climb(stage, [rate], seconds);
    const order = { sockets: users, bytes: Math.round(bytes / messages), rate, seconds };
    const floor = await withGenerator('send_floor', (sender) => sender.ask(order));
    const messageUs = (serverUs * writes) / messages;
    return {
      figures: {
        'CPU per message, µs': messageUs,
        'CPU per message ÷ bare `send()`': messageUs / floor.cpuUsPerMessage,
      },
    };
  });
}

export default {
  light: {
    title: 'OWNER at 50 writes a second',
    takes: 7,
    targets: [['p50 ÷ bare LISTEN', '≤', 2]],
    measure: light,
  },
  'fan-out': {
    title: 'BROADCAST, one message per write',
    takes: 6,
    targets: [['CPU per message ÷ bare `send()`', '≤', 1.5]],
    measure: fanOut,
  },
};
