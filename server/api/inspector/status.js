// The server's state, from /status once a second.
import { badge, byId, element, figure, quiet, setBadge, table, tableRow } from './dom.js';

const SVG = 'http://www.w3.org/2000/svg';
const SPANS_S = [60, 120, 300];
const CAPTURE = {
  trigger: 'Capturing with triggers',
  wal: 'Capturing from the WAL',
  api: 'Only writes through the API are seen',
};

function showGauges(status) {
  const gauges = {
    Connections: figure(status.connections),
    Subscriptions: figure(status.subscriptions),
    'Distinct views': figure(status.views),
    'Queued for clients': `${figure(status.queued_bytes / 1024)} kB`,
    'Capture lag': `${figure(status.capture_lag_us / 1000)} ms`,
  };
  const gauge = ([name, value]) =>
    element('div', {}, element('dt', {}, name), element('dd', {}, value));
  byId('gauges').replaceChildren(...Object.entries(gauges).map(gauge));
}

function svgElement(tag, attributes) {
  const node = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** `series` has two lists of values by name, one value a second and the newest last. */
function showChart(id, series) {
  const lists = Object.values(series);
  const span = SPANS_S.find((seconds) => seconds >= lists[0].length);
  const peak = Math.max(0, ...lists.flat());
  const picture = svgElement('svg', { viewBox: `0 0 ${span} 100`, preserveAspectRatio: 'none' });
  const legend = Object.entries(series).map(([name, values], i) => {
    const tone = i === 0 ? 'first' : 'second';
    const start = span - values.length + 1;
    const points = values.map((value, t) => `L${start + t} ${100 - (97 * value) / (peak || 1)}`);
    picture.append(svgElement('path', { class: tone, d: `M${start} 100${points.join('')}V100` }));
    return element('b', { className: tone }, `${name} ${figure(values.at(-1) ?? 0)}`);
  });
  byId(id).replaceChildren(
    element('p', {}, `peak ${figure(peak)}`, ...legend),
    picture,
    element('p', {}, quiet(`${span / 60} min ago`), quiet('now')),
  );
}

function tableLink({ schema, name }) {
  const label = schema === 'public' ? name : `${schema}.${name}`;
  const onclick = () => {
    byId('query').value = `${encodeURIComponent(label)}?limit=20`;
    byId('query').focus();
  };
  return element('button', { onclick }, label);
}

function describeRowSecurity({ row_security: isOn, bypassed_by: roles }) {
  if (!isOn) return badge('off', 'warn');
  return roles.length ? badge(`bypassed by ${roles.join(', ')}`, 'bad') : badge('on', 'good');
}

function describeTable(listed) {
  if (listed.view) return [tableLink(listed), badge('view'), 'through its tables'];
  return [
    tableLink(listed),
    describeRowSecurity(listed),
    listed.captured ? 'captured' : badge('polled', 'warn'),
  ];
}

let shownTables;

/** Only when they change, so that a button keeps its focus. */
function showTables(tables) {
  if (JSON.stringify(tables) === shownTables) return;
  shownTables = JSON.stringify(tables);
  const rows = tables.map((listed) => tableRow(describeTable(listed)));
  const headings = ['Table', 'Row security', 'Changes'];
  byId('tables').replaceChildren(table(headings, rows, 'No table matches ROWCAST_TABLES.'));
}

function showViews(views) {
  const row = (view) =>
    tableRow([
      element('code', { className: 'shape' }, view.query),
      view.role,
      figure(view.subscribers),
      figure(view.rows),
      `${(view.cost_us / 1000).toFixed(2)} ms`,
      view.routed ? 'routed' : badge('every change', 'warn'),
      view.reasons.join('; '),
    ]);
  const headings = ['Query', 'Role', 'Clients', 'Rows', 'Read', 'Asked', 'Why'];
  byId('views').replaceChildren(table(headings, views.map(row), 'Nobody is subscribed.'));
}

function show(status) {
  setBadge('health', ...(status.live ? ['live', 'good'] : ['changes are not flowing', 'bad']));
  byId('capture').textContent = CAPTURE[status.capture];
  byId('version').textContent = `Version ${status.version}`;
  showGauges(status);
  const history = (name, unit = 1) => status.history.map((sample) => sample[name] / unit);
  showChart('rate', { changes: history('changes'), messages: history('messages') });
  showChart('latency', { p99: history('p99_us', 1000), p50: history('p50_us', 1000) });
  showTables(status.tables);
  showViews(status.slowest_views);
}

let answeredAt = null;

/** One request at a time, so that a late answer cannot pass for the latest. */
async function refresh() {
  const status = await fetch('status', { signal: AbortSignal.timeout(2000) })
    .then((response) => response.json())
    .catch(() => null);
  setTimeout(refresh, 1000);

  document.body.classList.toggle('unanswered', !status);
  if (status) {
    answeredAt = new Date().toLocaleTimeString('en-GB');
    show(status);
  } else {
    setBadge('health', 'the server does not answer', 'bad');
    byId('capture').textContent = answeredAt ? `These figures are from ${answeredAt}` : '';
  }
}

refresh();
