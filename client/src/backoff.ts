const FIRST_DELAY_MS = 250;

/** Delays that double up to a ceiling, jittered so that clients cut off together return apart. */
export class Backoff {
  #attempts = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;
  readonly #maxDelayMs: number;

  constructor(maxDelayMs: number) {
    this.#maxDelayMs = maxDelayMs;
  }

  get waiting(): boolean {
    return this.#timer !== undefined;
  }

  schedule(attempt: () => void): void {
    this.cancel();
    const ceiling = Math.min(this.#maxDelayMs, FIRST_DELAY_MS * 2 ** this.#attempts++);
    this.#timer = setTimeout(
      () => {
        this.#timer = undefined;
        attempt();
      },
      ceiling * (0.25 + 0.75 * Math.random()),
    );
  }

  cancel(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  reset(): void {
    this.#attempts = 0;
  }
}
