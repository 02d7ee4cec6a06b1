import { PostgrestClient } from '@supabase/postgrest-js';
import { renderToString } from 'react-dom/server';
import { Rowcast } from 'rowcast';
import WebSocket from 'ws';
import { App, notesQuery } from './app.jsx';

/** The page for one request. Without `preloads` it has no rows, as a static page would not. */
export async function render({ address, token, preloads }) {
  const rowcast = new Rowcast(address, { token, WebSocket });
  const db = new PostgrestClient(`${address}/rest/v1`);
  try {
    const initial = preloads ? await rowcast.preload(notesQuery(db)) : null;
    const state = JSON.stringify({ address, token, initial }).replaceAll('<', '\\u003c');
    return `<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">
      <main>${renderToString(<App rowcast={rowcast} db={db} initial={initial} />)}</main>
      <script type="application/json" id="state">${state}</script>
      <script type="module" src="/browser.js"></script>`;
  } finally {
    rowcast.close();
  }
}
