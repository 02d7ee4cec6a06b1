// Tells the server what the client holds, so that it sends only the difference. docs/protocol.md
// defines the digests.

import type { KeyedRow, Resume } from './protocol.js';
import { sha256 } from './sha256.js';

/** Up to here the rows' digests cost less than the round trip that might ask for them. */
const FEW_ROWS = 50;

/** `differs`: the result is known not to be the server's, so its digest alone would not do. */
export function resumeFrom(rows: readonly KeyedRow[], differs: boolean): Resume {
  const records = rows.map(({ key, text }) => `${key}\0${text}\0`);
  const digest = sha256(records.join('')).slice(0, 24);
  if (!differs && rows.length > FEW_ROWS) return { digest, count: rows.length };
  return { digest, rows: records.map((record) => sha256(digest + record).slice(0, 12)).join('') };
}
