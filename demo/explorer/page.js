// Any live query on someone's own database. When scripts/demo made up the signing secret, the
// address carries it, and the page signs whatever claims are typed. Otherwise it takes a token.
import { Rowcast } from 'rowcast';
import { rowList, showProblem, showStatus, textElement } from '../dom.js';

const NO_ROWS = 'No rows. If the table has some, the filter or a policy hides them from this user.';
const NO_TABLES =
  'No table with a primary key is served yet. Name some in ROWCAST_TABLES and start again.';
const RESTARTED = {
  message: 'This address is from an earlier run of the demo',
  hint: 'open the one that it printed last',
};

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

function show({ rows, status, error }, user) {
  const columns = Object.keys(rows[0] ?? {});
  const count = `${rows.length} ${rows.length === 1 ? 'row' : 'rows'}${user ? ` for ${user}` : ''}`;
  part('.status').hidden = false;
  showStatus(part('main'), { status });
  showProblem(document, secret && /signature/.test(error?.message) ? RESTARTED : error);
  part('.summary').textContent = rows.length ? count : status === 'live' ? NO_ROWS : '';
  part('thead tr').replaceChildren(...columns.map((name) => textElement('th', name)));
  showRows(rows);
}

/** A JSON object is the claims, and anything else is a user's id. */
function claimsFrom(text) {
  if (/^[{[]/.test(text)) {
    const claims = JSON.parse(text);
    if (Array.isArray(claims)) throw new Error('they are an array');
    return claims;
  }
  return text ? { sub: text.replace(/^"(.*)"$/, '$1') } : null;
}

function watch(event) {
  event.preventDefault();
  const query = form.elements.query.value.trim();
  const identity = form.elements.identity.value.trim();
  sessionStorage.setItem('query', query);
  if (secret) sessionStorage.setItem('claims', identity);
  unsubscribe();

  let claims;
  try {
    claims = secret && claimsFrom(identity);
  } catch ({ message: hint }) {
    const error = { message: 'The claims are not a JSON object', hint };
    return show({ rows: [], status: 'error', error });
  }
  rowcast.setToken(secret ? claims && (() => sign(claims)) : identity.replace(/^Bearer\s+/i, ''));
  unsubscribe = rowcast.subscribe(query, (result) => show(result, claims?.sub));
}

function pick(table) {
  form.elements.query.value = `${encodeURIComponent(table)}?limit=100`;
  form.requestSubmit();
}

function showBypassed(bypassed) {
  const notice = part('.notice');
  notice.hidden = bypassed.length === 0;
  for (const { role, tables } of bypassed) {
    notice.append(
      `Policies do not apply to the role ${role} on ${tables.join(', ')}, ` +
        'because it owns them or bypasses row security. Every user sees every row. ',
    );
  }
  notice.append('To try the policies, start the demo with another role in ROWCAST_ROLES.');
}

// A restarted demo's address differs only after the #, which a browser does not load anew.
addEventListener('hashchange', () => location.reload());
form.onsubmit = watch;
if (secret) {
  part('#identity-label').textContent = "The user's id, or claims as JSON";
  form.elements.identity.placeholder = 'Empty for anonymous';
  form.elements.identity.value =
    sessionStorage.getItem('claims') ?? '{"sub": "00000000-0000-0000-0000-000000000000"}';
}

const { tables, bypassed } = await (await fetch('tables.json', { cache: 'no-store' })).json();
showBypassed(bypassed);
for (const table of tables)
  part('nav').append(Object.assign(textElement('button', table), { onclick: () => pick(table) }));

form.elements.query.value = sessionStorage.getItem('query') ?? '';
if (form.elements.query.value) form.requestSubmit();
else if (tables.length > 0) pick(tables[0]);
else part('.summary').textContent = NO_TABLES;
