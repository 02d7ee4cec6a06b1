import { PostgrestClient } from '@supabase/postgrest-js';
import { StrictMode } from 'react';
import { hydrateRoot } from 'react-dom/client';
import { Rowcast } from 'rowcast';
import { indexedDbCache } from 'rowcast/cache';
import { App } from './app.jsx';

const { address, token, initial } = JSON.parse(document.getElementById('state').textContent);
const headers = { authorization: `Bearer ${token}` };
const db = new PostgrestClient(`${address}/rest/v1`, { headers });
const rowcast = (window.rowcast = new Rowcast(address, { token, cache: indexedDbCache() }));

hydrateRoot(
  document.querySelector('main'),
  <StrictMode>
    <App rowcast={rowcast} db={db} initial={initial} />
  </StrictMode>,
);
