import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };

/** Generous, because it only decides how soon a failing test gives up. */
export const PATIENCE_MS = Number(process.env.ROWCAST_TEST_PATIENCE_MS || 20_000);

/** Stops `until` and `eventually` at once: waiting longer cannot help. */
export class Hopeless extends Error {}

/** Retries `check` until it stops throwing, and returns its value. Fails with its last error. */
export async function eventually(check, timeoutMs = PATIENCE_MS) {
  const deadline = Date.now() + timeoutMs;
  for (let pauseMs = 1; ; pauseMs = Math.min(pauseMs * 2, 50)) {
    try {
      return await check();
    } catch (error) {
      if (error instanceof Hopeless || Date.now() > deadline) throw error;
    }
    await sleep(pauseMs);
  }
}

/** Waits for `condition` to give something truthy, and returns that. */
export function until(condition, what = String(condition), timeoutMs = PATIENCE_MS) {
  const timedOut = new Error(`timed out waiting for ${what}`);
  return eventually(async () => {
    const value = await condition();
    if (!value) throw timedOut;
    return value;
  }, timeoutMs);
}

/** Runs `count` loops of `work(number)` side by side. Gives a function that ends them. */
export function keepDoing(count, work) {
  let stopped = false;
  const loop = async (_, number) => {
    while (!stopped) await work(number);
  };
  const outcomes = Promise.allSettled(Array.from({ length: count }, loop));
  return async () => {
    stopped = true;
    for (const { status, reason } of await outcomes) if (status === 'rejected') throw reason;
  };
}
