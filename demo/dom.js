/** A new copy of the element in the `<template>` with this id. */
export const fromTemplate = (id) =>
  document.getElementById(id).content.firstElementChild.cloneNode(true);

export function textElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

/**
 * Makes `parent` show `rows`. The client keeps an unchanged row the same object, so its element
 * stays as it is, and only what changed is drawn and animated.
 */
export function rowList(parent, draw) {
  let elements = new Map();
  return (rows) => {
    const previous = elements;
    elements = new Map(rows.map((row) => [row, previous.get(row) ?? draw(row)]));
    for (const [row, element] of previous) if (!elements.has(row)) element.remove();
    let next = parent.firstElementChild;
    for (const element of elements.values()) {
      if (element === next) next = next.nextElementSibling;
      else parent.insertBefore(element, next);
    }
  };
}

export function showStatus(root, { status }) {
  const badge = root.querySelector('.status');
  badge.textContent = badge.dataset.status = root.dataset.status = status;
}

export function showProblem(root, error) {
  root.querySelector('.problem').textContent = [error?.message, error?.hint]
    .filter(Boolean)
    .join(': ');
}
