// Any live query on someone's own database. When scripts/demo made up the signing secret, the
// address carries it, and the page signs whatever claims are typed. Otherwise it takes a token.
import { Rowcast } from 'rowcast';
import { rowList, showProblem, showStatus, textElement } from '../dom.js';

const NO_ROWS = 'No rows. If the table has some, the filter or a policy hides them from this user.';
const NO_TABLES =
  'No table with a primary key is served yet. Name some in ROWCAST_TABLES and start again.';

const part = (selector) => document.querySelector(selector);
const form = part('form');
const secret = new URLSearchParams(location.hash.slice(1)).get('secret');
const rowcast = new Rowcast(location.origin);
const showRows = rowList(part('tbody'), drawRow);
let unsubscribe = () => {};

const utf8 = (text) => new TextEncoder().encode(text);

function base64url(bytes) {
  const base64 = btoa(String.fromCharCode(...new Uint8Array(bytes)));
  return base64.replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '');
}

async function sign(claims) {
  const exp = Math.floor(Date.now() / 1000) + 3600;
  const parts = [{ alg: 'HS256' }, { exp, ...claims }];
  const text = parts.map((json) => base64url(utf8(JSON.stringify(json)))).join('.');
  const algorithm = { name: 'HMAC', hash: 'SHA-256' };
  const key = await crypto.subtle.importKey('raw', utf8(secret), algorithm, false, ['sign']);
  return `${text}.${base64url(await crypto.subtle.sign('HMAC', key, utf8(text)))}`;
}

function drawRow(row) {
  const line = Object.assign(document.createElement('tr'), { className: 'arrives' });
  for (const value of Object.values(row)) {
    const cell = textElement('td', typeof value === 'string' ? value : JSON.stringify(value));
    cell.classList.toggle('faint', value === null);
    line.append(cell);
  }
  return line;
}

function show(result) {
  const { rows, status } = result;
  const columns = Object.keys(rows[0] ?? {});
  const count = `${rows.length} ${rows.length === 1 ? 'row' : 'rows'}`;
  part('.status').hidden = false;
  showStatus(document, result);
  part('.summary').textContent = rows.length ? count : status === 'live' ? NO_ROWS : '';
  part('thead tr').replaceChildren(...columns.map((name) => textElement('th', name)));
  showRows(rows);
}

function watch(event) {
  event.preventDefault();
  const identity = form.elements.identity.value.trim();
  let claims;
  try {
    claims = secret && JSON.parse(identity || '{}');
  } catch (error) {
    return showProblem(document, { message: 'The claims are not JSON', hint: error.message });
  }
  unsubscribe();
  rowcast.setToken(secret ? () => sign(claims) : identity);
  unsubscribe = rowcast.subscribe(form.elements.query.value.trim(), show);
}

function pick(table) {
  form.elements.query.value = `${encodeURIComponent(table)}?limit=100`;
  form.requestSubmit();
}

form.onsubmit = watch;
if (secret) {
  part('#identity-label').textContent = "The user's claims";
  form.elements.identity.value = '{"sub": "00000000-0000-0000-0000-000000000000"}';
}
const tables = await (await fetch('tables.json', { cache: 'no-store' })).json();
for (const table of tables)
  part('nav').append(Object.assign(textElement('button', table), { onclick: () => pick(table) }));
if (tables.length > 0) pick(tables[0]);
else part('.summary').textContent = NO_TABLES;
