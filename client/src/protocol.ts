// The messages of /live/v1. Types and fields that are not listed here are ignored.

export type ClientMessage =
  | { type: 'auth'; token: string | null }
  | { type: 'subscribe'; id: string; query: string }
  | { type: 'unsubscribe' | 'sync'; id: string }
  | { type: 'ping' };

export interface KeyedRow {
  key: string;
  row: unknown;
}

export interface PlacedRow extends KeyedRow {
  index: number;
}

export type Update =
  | { type: 'rows'; id: string; rows: KeyedRow[]; more?: boolean }
  | { type: 'patch'; id: string; remove?: string[]; put?: PlacedRow[]; more?: boolean };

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
