// Turns what callers subscribe to into query text.

import { RowcastError } from './error.js';

/** A `select` from postgrest-js or supabase-js. It is read, never awaited. */
export type QueryBuilder<Row> = PromiseLike<{ data: Row[] | null }>;

/** PostgREST's syntax, such as `todos?done=is.false`, or a builder. */
export type Query<Row> = string | QueryBuilder<Row>;

/** The members that builders have but keep out of their public type. */
interface BuilderState {
  url?: URL;
  method?: string;
  schema?: string;
  headers?: HeadersInit;
  isMaybeSingle?: boolean;
}

export function queryText(query: Query<unknown>): string {
  if (typeof query === 'string') return query;
  const builder: BuilderState = Object(query);
  if (!builder.url?.pathname) {
    throw new RowcastError('bad_query', 'a query must be a string or a query builder', {
      hint: 'pass the builder itself, without await',
    });
  }
  refuseUnsupported(builder, builder.url);
  const table = builder.url.pathname.split('/').at(-1);
  const schema = builder.schema ?? 'public';
  return (schema === 'public' ? '' : `${encodeURIComponent(schema)}.`) + table + builder.url.search;
}

function refuseUnsupported(builder: BuilderState, url: URL): void {
  const refuse = (what: string, hint: string) => {
    throw new RowcastError('unsupported', `a live query cannot use ${what}`, { hint });
  };
  const headers = new Headers(builder.headers);
  if (/\/rpc\/[^/]+$/.test(url.pathname)) refuse('rpc()', 'subscribe to a table or a view');
  if (builder.method === 'HEAD' || headers.get('prefer')?.includes('count='))
    refuse('the count and head options', "subscribe to select('count()') instead");
  if ((builder.method ?? 'GET') !== 'GET') refuse('a write', 'await it, and subscribe to a select');
  if (builder.isMaybeSingle || (headers.get('accept') ?? 'application/json') !== 'application/json')
    refuse('single(), maybeSingle(), csv() or another format', 'leave it out; rows are an array');
}

/** Equal for texts that differ only in their encoding or in the order of their parameters. */
export function queryKey(text: string): string {
  const table = text.split('?', 1)[0]!;
  const parameters = new URLSearchParams(text.slice(table.length));
  if (parameters.getAll('select').join('&') === '*') parameters.delete('select');
  parameters.sort();
  return `${table}?${parameters}`;
}
