// Turns what callers subscribe to into a `QuerySpec`: the query texts that the server is asked for,
// and how their results are shown.

import { RowcastError } from './error.js';

/** A `select` or `rpc` from postgrest-js or supabase-js. It is read, never awaited. */
export type QueryBuilder<Row> = PromiseLike<{ data: Row[] | Row | null }>;

/** PostgREST's syntax, such as `todos?done=is.false`; a builder; or what `paged` gives. */
export type Query<Row> = string | QueryBuilder<Row> | QuerySpec<Row>;

export interface QuerySpec<Row = unknown> {
  /** The query for the rows. Null if only the count is wanted. */
  readonly rows: string | null;
  /** The query for the count, or true if that is the number of rows. */
  readonly count?: string | true;
  /** The count is the number of rows that its query gives, each a group. */
  readonly countsGroups?: boolean;
  /** The result has a `row`: the only one, the only one if any, or the first. */
  readonly one?: 'single' | 'maybeSingle' | 'first';
  readonly pageSize?: number;
  /** Never set. It carries the type. */
  readonly rowType?: Row;
}

/** The members that builders have but keep out of their public type. */
interface BuilderState {
  url?: URL;
  method?: string;
  schema?: string;
  headers?: HeadersInit;
  body?: object;
  isMaybeSingle?: boolean;
}

const AGGREGATE = /(^|:)count$|\.(count|sum|avg|min|max)$/;

export function specOf<Row>(query: Query<Row>): QuerySpec<Row> {
  if (typeof query === 'string') return { rows: query };
  const state = Object(query);
  if (state.url?.pathname) return specOfBuilder(state, state.url);
  if (typeof state.rows === 'string' || typeof state.count === 'string') return state;
  throw new RowcastError('bad_query', 'a query must be a string or a query builder', {
    hint: 'pass the builder itself, without await',
  });
}

/** A list that starts with `pageSize` rows, and gets as many more with each `loadMore`. */
export function paged<Row = Record<string, unknown>>(
  query: Query<Row>,
  pageSize: number,
): QuerySpec<Row> {
  const { rows, count, one } = specOf(query);
  if (!Number.isSafeInteger(pageSize) || pageSize < 1)
    throw new RowcastError('bad_query', 'a page size must be a whole number above 0');
  if (rows === null || hasWindow(rows) || (one && one !== 'first'))
    throw unsupported('limit, range, head or single() in a paged list', 'leave it out');
  return { rows, ...(count && counting(rows)), pageSize };
}

/** The query for the first `size` rows of a paged list, and one more that tells if it goes on. */
export function rowsQuery({ rows, pageSize }: QuerySpec, size = pageSize): string | null {
  return size ? `${rows}${rows!.includes('?') ? '&' : '?'}limit=${size + 1}` : rows;
}

/** Equal for texts that differ only in their encoding or in the order of their parameters. */
export function queryKey(text: string): string {
  const [table, parameters] = split(text);
  if (parameters.getAll('select').join('&') === '*') parameters.delete('select');
  parameters.sort();
  return `${table}?${parameters}`;
}

export function specKey({ rows, count, countsGroups, one, pageSize }: QuerySpec): string {
  const keyOf = (text: unknown) => (typeof text === 'string' ? queryKey(text) : text);
  return JSON.stringify([keyOf(rows), keyOf(count), countsGroups, one, pageSize]);
}

function split(text: string): [table: string, parameters: URLSearchParams] {
  const table = text.split('?', 1)[0]!;
  return [table, new URLSearchParams(text.slice(table.length))];
}

function hasWindow(text: string): boolean {
  const [, parameters] = split(text);
  return parameters.has('limit') || parameters.has('offset');
}

function unsupported(what: string, hint: string): RowcastError {
  return new RowcastError('unsupported', `a live query cannot use ${what}`, { hint });
}

function specOfBuilder(builder: BuilderState, url: URL): QuerySpec<never> {
  const { method = 'GET', schema = 'public' } = builder;
  const headers = new Headers(builder.headers);
  const accept = headers.get('accept') ?? 'application/json';
  const prefer = headers.get('prefer') ?? '';
  const isCall = /\/rpc\/[^/]+$/.test(url.pathname);
  const isSingle = accept.startsWith('application/vnd.pgrst.object+json');
  if (!isCall && method !== 'GET' && method !== 'HEAD')
    throw unsupported('a write', 'await it, and subscribe to a select');
  if (!isSingle && accept !== 'application/json')
    throw unsupported('csv() or another format', 'leave it out; rows are JSON');

  const name = (schema === 'public' ? '' : `${encodeURIComponent(schema)}.`) + lastSegment(url);
  const search = [callArguments(builder.body ?? {}), url.search.slice(1)].filter(Boolean).join('&');
  const rows = (isCall ? 'rpc/' : '') + name + (search && `?${search}`);

  const counts = prefer.includes('count=');
  if (method === 'HEAD' || prefer.includes('return=minimal')) {
    if (!counts) throw unsupported('head without count', "add count: 'exact'");
    return { rows: null, ...counting(rows) };
  }
  const many = isCall ? 'first' : undefined;
  return {
    rows,
    ...(counts && (hasWindow(rows) ? counting(rows) : { count: true })),
    one: isSingle ? 'single' : builder.isMaybeSingle ? 'maybeSingle' : many,
  };
}

const lastSegment = (url: URL) => url.pathname.split('/').at(-1);

/** A call's body, as the one parameter that holds all of its arguments. */
function callArguments(body: object): string {
  const json = JSON.stringify(body, (_, value) => (typeof value === 'bigint' ? `${value}` : value));
  return json === '{}' ? '' : `$args=${encodeURIComponent(json)}`;
}

/** The part of a spec that counts what `text` would give without its limit and offset. */
function counting(text: string): Pick<QuerySpec, 'count' | 'countsGroups'> {
  const [table, parameters] = split(text);
  const select = parameters.get('select') ?? '';
  for (const name of [...parameters.keys()])
    if (/^(limit|offset)$|(^|\.)order$/.test(name)) parameters.delete(name);
  if (callsIn(select).some(({ isAggregate }) => isAggregate))
    return { count: `${table}?${parameters}`, countsGroups: true };

  parameters.delete('select');
  const filters = [...parameters].join();
  parameters.set('select', ['count()', ...filteringEmbeddings(select, filters)].join());
  return { count: `${table}?${parameters}` };
}

/** The embeddings of a select list that can decide which rows there are, without their columns. */
function filteringEmbeddings(select: string, filters: string): string[] {
  return callsIn(select).flatMap(({ head, list, isAggregate }) => {
    const names = head.replaceAll('"', '').split(/[:!]/);
    const matters =
      !isAggregate && names.some((name) => name === 'inner' || filters.includes(name));
    return matters ? `${head}(${filteringEmbeddings(list, filters)})` : [];
  });
}

/** The entries of a select list that are written `head(list)`: embeddings and aggregates. */
function callsIn(select: string): { head: string; list: string; isAggregate: boolean }[] {
  const calls = [];
  let depth = 0;
  let start = 0;
  let open = 0;
  for (const { 0: token, index } of select.matchAll(/"(?:[^"\\]|\\.)*"|[(),]/g)) {
    if (token === ',' && depth === 0) start = index + 1;
    if (token === '(' && depth++ === 0) open = index;
    if (token !== ')' || --depth > 0) continue;

    const head = select.slice(start, open).replace(/^\s*(\.\.\.)?/, '');
    const list = select.slice(open + 1, index);
    calls.push({ head, list, isAggregate: !list && AGGREGATE.test(head) });
  }
  return calls;
}
