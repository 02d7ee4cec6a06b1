export { Rowcast, type Attachment, type SubscribeOptions } from './client.js';
export { RowcastError } from './error.js';
export type { Guess } from './guesses.js';
export { paged, type Query, type QueryBuilder, type QuerySpec } from './query.js';
export type { AnyRow, Listener, Result, Status } from './result.js';
export type { Extension, Options } from './session.js';
export { readSnapshot, type Snapshot } from './snapshot.js';
export type { TokenSource } from './token.js';
