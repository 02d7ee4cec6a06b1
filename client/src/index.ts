export { Rowcast, type AnyRow } from './client.js';
export type { Options } from './connection.js';
export { RowcastError } from './error.js';
export type { Query, QueryBuilder } from './query.js';
export type { Listener, Result, Status } from './subscription.js';
export type { TokenSource } from './token.js';
