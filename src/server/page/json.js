// JSON whose numbers keep their digits. A JavaScript number would round a long or a decimal.

/** @typedef {null | boolean | string | Digits | ExactList | ExactObject} Exact */
/** @typedef {Exact[]} ExactList */
/** @typedef {Map<string, Exact>} ExactObject */

/** A number, as it was written. */
export class Digits {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/** In the service's answers, the members that hold users' data. */
const USERS_DATA = new Set(["value", "headers"]);

/**
 * The strings, brackets and bare words of valid JSON. Commas and colons add nothing to them.
 * @param {string} text
 */
function tokensOf(text) {
  const tokens = [];
  const next = /["[\]{}]|[^\s,:"[\]{}]+/g;
  const escapeOrQuote = /\\.|"/g;
  for (let match = next.exec(text); match; match = next.exec(text)) {
    if (match[0] === '"') {
      escapeOrQuote.lastIndex = next.lastIndex;
      while (escapeOrQuote.exec(text)?.[0] !== '"') continue;
      next.lastIndex = escapeOrQuote.lastIndex;
    }
    tokens.push(text.slice(match.index, next.lastIndex));
  }
  return tokens;
}

/**
 * Throws a SyntaxError if the text is not JSON, or has a key twice in one object.
 * @param {string} text
 * @returns {Exact}
 */
export function parseExact(text) {
  JSON.parse(text);
  const tokens = tokensOf(text);
  let position = 0;

  /** @returns {Exact} */
  function value() {
    const token = tokens[position++];
    if (token === "[") return list();
    if (token === "{") return object();
    return /^[-\d]/.test(token) ? new Digits(token) : JSON.parse(token);
  }

  function list() {
    const items = [];
    while (tokens[position] !== "]") items.push(value());
    position++;
    return items;
  }

  function object() {
    /** @type {ExactObject} */
    const members = new Map();
    while (tokens[position] !== "}") {
      const key = JSON.parse(tokens[position++]);
      if (members.has(key)) throw new SyntaxError(`the key "${key}" appears twice`);
      members.set(key, value());
    }
    position++;
    return members;
  }

  return value();
}

/**
 * @param {Exact} value
 * @param {string} [margin] Given, it puts each member on a line, after this margin.
 * @returns {string}
 */
export function writeExact(value, margin) {
  if (value instanceof Digits) return value.text;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);

  const inner = margin === undefined ? undefined : `${margin}  `;
  const [open, close] = value instanceof Map ? "{}" : "[]";
  const parts = [];
  for (const [key, member] of value.entries()) {
    const name = value instanceof Map ? `${JSON.stringify(key)}: ` : "";
    parts.push(name + writeExact(member, inner));
  }
  if (inner === undefined || parts.length === 0) return open + parts.join(", ") + close;
  return `${open}\n${inner}${parts.join(`,\n${inner}`)}\n${margin}${close}`;
}

/**
 * An answer of the service as plain objects, but for users' data, which stays exact.
 * @param {string} text
 * @returns {any}
 */
export function parseAnswer(text) {
  return plain(parseExact(text));
}

/**
 * @param {Exact} value
 * @returns {unknown}
 */
function plain(value) {
  if (value instanceof Digits) return Number(value.text);
  if (Array.isArray(value)) return value.map(plain);
  if (!(value instanceof Map)) return value;
  const members = [];
  for (const [key, member] of value) {
    members.push([key, USERS_DATA.has(key) ? member : plain(member)]);
  }
  return Object.fromEntries(members);
}
