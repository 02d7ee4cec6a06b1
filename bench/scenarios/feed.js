// The change feed has a program of its own, which prints tables.
import { fileURLToPath } from 'node:url';
import { Child } from '../../tests/support/index.js';

async function feed(system, { smoke }) {
  const script = fileURLToPath(new URL('../feed.js', import.meta.url));
  const env = { BENCH_FEED_ROWS: '300000', ...process.env, ...(smoke && { BENCH_SMOKE: '1' }) };
  const child = new Child(process.execPath, [script], { env, lastSignal: 'SIGTERM' });
  const { code, stdout, stderr } = await child.wait(600_000);
  if (code !== 0) throw new Error(stderr);
  return { table: stdout.trim() };
}

export default { feed: { title: 'The change feed', systems: ['feed'], takes: 40, measure: feed } };
