import fs from 'node:fs';
import { pgProgram, run, tempDir } from '../tests/support/index.js';

/** How many times a second `clients` connections run `script`, with prepared statements. */
export async function pgbenchRate(db, script, clients, seconds) {
  const file = `${tempDir()}/script.sql`;
  fs.writeFileSync(file, script);
  const options = ['-n', '-M', 'prepared', '-f', file, '-c', clients, '-T', Math.ceil(seconds)];
  const output = await run(pgProgram('pgbench'), [...options.map(String), db.url]);
  return Number(output.match(/^tps = ([\d.]+)/m)[1]);
}
