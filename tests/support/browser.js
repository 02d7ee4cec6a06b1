import fs from 'node:fs';
import { chromium } from 'playwright-core';

const PACKAGED = '/usr/bin/chromium';

/** Headless Chromium: the distribution's, or the one that scripts/test had Playwright fetch. */
export function launchBrowser() {
  return chromium.launch({ executablePath: fs.existsSync(PACKAGED) ? PACKAGED : undefined });
}
