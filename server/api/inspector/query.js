// One live query, through /live/v1 as any client would. The token stays in this page's memory.
import { byId, element, figure, quiet, setBadge, table, tableRow } from './dom.js';

const MAX_SHOWN_ROWS = 500;
const MAX_SHOWN_MESSAGES = 100;
const MAX_SHOWN_CHARACTERS = 4000;
const PING_MS = 1000;
const SILENCE_MS = 2500;

let socket = null;
/** Null until the first rows. */
let entries = null;
let role = 'anonymous';
let isLive = true;
let pinger;
/** Set while a ping is unanswered. */
let silence = null;

/** Numbers keep their digits, in browsers that give a reviver the source text. */
const parseExactly = (text) =>
  JSON.parse(text, (name, value, { source } = {}) =>
    typeof value === 'number' && source && String(value) !== source ? JSON.rawJSON(source) : value,
  );

function cell(value) {
  if (value === null) return quiet('null');
  const text = typeof value === 'string' ? value : JSON.stringify(value);
  return text.slice(0, MAX_SHOWN_CHARACTERS);
}

/** A function's row can be a plain value. */
const columnsOf = (row) => (row?.constructor === Object ? row : { value: row });

function showRows(fresh = []) {
  const freshKeys = new Set(fresh.map(({ key }) => key));
  const rows = entries.slice(0, MAX_SHOWN_ROWS).map(({ key, row }) => {
    const shown = tableRow(Object.values(columnsOf(row)).map(cell));
    shown.classList.toggle('fresh', freshKeys.has(key));
    return shown;
  });
  const hidden = entries.length - rows.length;
  byId('rows').replaceChildren(
    table(entries.length ? Object.keys(columnsOf(entries[0].row)) : [], rows, 'No rows match for this token.'),
    hidden ? quiet(`and ${figure(hidden)} more`, 'p') : '',
  );
}

/** For when the server has just been heard from. */
function showProgress() {
  const count = entries && `${figure(entries.length)} ${entries.length === 1 ? 'row' : 'rows'}`;
  if (!isLive) showState('stale: the server has lost the database, or waits for it', 'warn');
  else if (count) showState(`${count} as ${role}`, 'good');
  else showState('connecting');
}

/** A frozen server keeps its sockets open, so only a missing pong shows it. */
function ping() {
  if (silence) return;
  if (socket.readyState === WebSocket.OPEN) socket.send('{"type":"ping"}');
  silence = setTimeout(() => showState('stale: the server does not answer', 'bad'), SILENCE_MS);
}

function endSilence() {
  clearTimeout(silence);
  silence = null;
}

function showState(text, tone) {
  setBadge('state', text, tone);
  byId('rows').classList.toggle('stale', tone !== 'good');
}

function logMessage({ type, rows, put = [], remove = [], code }, text) {
  const gist = { rows: rows?.length, patch: `+${put.length} −${remove.length}`, error: code };
  const time = element('time', {}, new Date().toLocaleTimeString('en-GB'));
  const summary = element('summary', {}, time, `${type} ${gist[type] ?? ''}`);
  const list = byId('messages');
  const details = element('details', {}, summary, text.slice(0, MAX_SHOWN_CHARACTERS));
  list.prepend(element('li', {}, details));
  list.children[MAX_SHOWN_MESSAGES]?.remove();
}

const HANDLERS = {
  authenticated(message) {
    role = message.role;
  },
  rows({ rows }) {
    entries = rows;
    showRows();
  },
  patch({ remove = [], put = [] }) {
    const dropped = new Set([...remove, ...put.map(({ key }) => key)]);
    entries = entries.filter(({ key }) => !dropped.has(key));
    for (const entry of put) entries.splice(entry.index, 0, entry);
    showRows(put);
  },
  status({ live }) {
    isLive = live;
  },
  error({ code, message, hint }) {
    byId('problem').textContent = hint ? `${message} (${hint})` : message;
    byId('problem').hidden = false;
    stop(code, 'bad');
  },
};

function stop(why, tone) {
  if (socket) Object.assign(socket, { onopen: null, onmessage: null, onclose: null }).close();
  socket = null;
  clearInterval(pinger);
  endSilence();
  byId('stop').disabled = true;
  showState(why, tone);
}

function watch(token, query) {
  stop('connecting');
  entries = null;
  role = 'anonymous';
  isLive = true;
  for (const id of ['rows', 'messages']) byId(id).replaceChildren();
  byId('problem').hidden = true;
  byId('stop').disabled = false;

  socket = new WebSocket(new URL('live/v1', location).href.replace(/^http/, 'ws'));
  pinger = setInterval(ping, PING_MS);
  socket.onopen = () => {
    if (token) socket.send(JSON.stringify({ type: 'auth', token }));
    socket.send(JSON.stringify({ type: 'subscribe', id: 'inspector', query }));
  };
  socket.onmessage = ({ data }) => {
    const message = parseExactly(data);
    if (message.type !== 'pong') logMessage(message, data);
    endSilence();
    HANDLERS[message.type]?.(message);
    if (socket) showProgress();
  };
  socket.onclose = () => stop('disconnected', 'bad');
}

byId('stop').onclick = () => stop('stopped');
byId('ask').onsubmit = (event) => {
  event.preventDefault();
  watch(
    byId('token')
      .value.trim()
      .replace(/^Bearer\s+/i, ''),
    byId('query').value.trim(),
  );
};
