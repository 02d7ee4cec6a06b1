// The messages of /live/v1. Types and fields that are not listed here are ignored.

export type ClientMessage =
  | { type: 'auth'; token: string | null }
  | {
      type: 'subscribe';
      id: string;
      query: string;
      compress: boolean;
      columns: boolean;
      resume?: Resume;
    }
  | { type: 'unsubscribe' | 'sync'; id: string }
  | { type: 'ping' };

/** What the client holds: a digest of the result, and its rows' digests or their number. */
export type Resume = { digest: string; rows: string } | { digest: string; count: number };

export interface KeyedRow {
  key: string;
  row: unknown;
  /** The JSON of `row` or `set` as it came, which digests are made from. The decoder adds it. */
  text: string;
}

export interface PlacedRow extends KeyedRow {
  index: number;
  /** In place of `row`: the columns that changed. */
  set?: object;
}

export type Update =
  | { type: 'rows'; id: string; rows: KeyedRow[]; more?: boolean }
  | { type: 'patch'; id: string; remove?: string[]; put?: PlacedRow[]; more?: boolean }
  | { type: 'resumed'; id: string; drop?: number[]; put?: PlacedRow[]; more?: boolean }
  | { type: 'differs'; id: string; more?: boolean };

export interface Failure {
  type: 'error';
  id?: string;
  code: string;
  message: string;
  hint?: string;
  retry?: boolean;
}

export type ServerMessage =
  | Update
  | Failure
  | { type: 'authenticated' }
  | { type: 'synced'; id: string }
  | { type: 'status'; live: boolean };
