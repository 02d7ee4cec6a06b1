const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** How `parseExact` gives a number that JavaScript would respell, such as 12.30 or 2^53 + 1. */
export const digits = (text) => ({ digits: text });

/** JSON.parse that loses no digit, so that deep equality compares numbers as they were written. */
export function parseExact(text) {
  const keep = (token) => token[0] === '"' || String(Number(token)) === token;
  return JSON.parse(
    text.replace(STRING_OR_NUMBER, (token) =>
      keep(token) ? token : JSON.stringify(digits(token)),
    ),
  );
}
