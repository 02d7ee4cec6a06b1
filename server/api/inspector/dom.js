// Elements are built, never parsed from text, so that names and values cannot become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const quiet = (text, tag = 'span') => element(tag, { className: 'quiet' }, text);

export const badge = (text, tone = '') => element('span', { className: `badge ${tone}` }, text);

export function setBadge(id, text, tone = '') {
  // A screen reader announces every write to a status, even of the same text.
  if (byId(id).textContent === text) return;
  Object.assign(byId(id), { textContent: text, className: `badge ${tone}` });
}

export const tableRow = (cells, tag = 'td') =>
  element('tr', {}, ...cells.map((cell) => element(tag, {}, cell)));

export function table(headings, rows, whenEmpty) {
  if (rows.length === 0) return quiet(whenEmpty, 'p');
  const head = element('thead', {}, tableRow(headings, 'th'));
  return element('table', {}, head, element('tbody', {}, ...rows));
}

export const figure = (number) => number.toLocaleString('en', { maximumFractionDigits: 1 });
