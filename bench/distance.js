// A proxy that puts the database far away, and counts round trips.
//
// Bytes take a fixed time to cross it, which is long beside the work at either end. They carry a
// count: one more than the highest that had reached their sender. The highest to reach the server is
// thus the longest chain of crossings that waited for each other, over all connections. Flights
// side by side count once, and CPU time does not count at all. A notification is half a round trip.
import { once } from 'node:events';
import net from 'node:net';
import { sleep } from '../tests/support/index.js';

const CROSSING_MS = 15;

export async function startDistance(databasePort) {
  // Between counts there is no delay, so that starting and checking are quick.
  let [reached, crossingMs] = [{ server: 0, database: 0 }, 0];

  function carry(from, to, sender, receiver) {
    let earlier;
    const onArrival = (act) => {
      earlier = Promise.all([earlier, crossingMs && sleep(crossingMs)]).then(act);
    };
    from
      .on('data', (bytes) => {
        const [counts, crossings] = [reached, reached[sender] + 1];
        onArrival(() => {
          counts[receiver] = Math.max(counts[receiver], crossings);
          to.write(bytes);
        });
      })
      .on('close', () => onArrival(() => to.destroy()))
      .on('error', () => {});
  }

  const listener = net.createServer({ noDelay: true }, (near) => {
    const far = net.connect({ host: '127.0.0.1', port: databasePort, noDelay: true });
    carry(near, far, 'server', 'database');
    carry(far, near, 'database', 'server');
  });
  await once(listener.listen(0, '127.0.0.1'), 'listening');

  return {
    port: listener.address().port,
    close: () => listener.close(),
    async tripsDuring(work) {
      [reached, crossingMs] = [{ server: 0, database: 0 }, CROSSING_MS];
      await work().finally(() => (crossingMs = 0));
      return reached.server / 2;
    },
  };
}
