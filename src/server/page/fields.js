// Shows a record or a message as its fields.

import { element } from "./dom.js";
import { parseExact, writeExact } from "./json.js";
import { number } from "./words.js";

/** @import { Exact } from "./json.js" */

const LONGEST_TEXT = 5000;
/** More members than this in one list or object are drawn when they are asked for. */
const MEMBERS_AT_A_TIME = 50;

/**
 * Text that may be long. The rest of it comes at the press of a button.
 * @param {string} text
 */
export function drawText(text) {
  const node = element("span", "text", text.slice(0, LONGEST_TEXT));
  if (text.length > LONGEST_TEXT) {
    node.append(moreButton(text.length - LONGEST_TEXT, () => [text.slice(LONGEST_TEXT)]));
  }
  return node;
}

/**
 * @param {number} left
 * @param {() => (Node | string)[]} drawRest
 */
function moreButton(left, drawRest) {
  const button = element("button", "link", `Show ${number(left)} more`);
  button.type = "button";
  button.addEventListener("click", () => {
    const parent = button.parentElement;
    parent?.setAttribute("tabindex", "-1");
    parent?.focus({ preventScroll: true });
    button.replaceWith(...drawRest());
  });
  return button;
}

/**
 * @param {[string | number, Exact][]} members
 * @returns {Node[]}
 */
function drawMembers(members) {
  /** @type {Node[]} */
  const nodes = [];
  for (const [name, value] of members.slice(0, MEMBERS_AT_A_TIME)) {
    const label = typeof name === "number" ? `[${name}]` : name;
    nodes.push(element("div", "", element("dt", "", label), element("dd", "", drawFields(value))));
  }
  const rest = members.slice(MEMBERS_AT_A_TIME);
  if (rest.length > 0) nodes.push(moreButton(rest.length, () => drawMembers(rest)));
  return nodes;
}

/**
 * Text is shown as it reads. Anything else is set apart, so that `null` is not taken for "null".
 * @param {Exact} value
 * @returns {HTMLElement}
 */
export function drawFields(value) {
  if (value === "") return element("span", "literal", '""');
  if (typeof value === "string") return drawText(value);
  const members = value instanceof Map || Array.isArray(value) ? [...value.entries()] : [];
  if (members.length === 0) return element("span", "literal", writeExact(value));
  return element("dl", "fields", ...drawMembers(members));
}

/**
 * A record's text, as fields if it is JSON.
 * @param {string} text
 */
export function drawRecord(text) {
  try {
    return drawFields(parseExact(text));
  } catch {
    return element("pre", "", drawText(text));
  }
}

/**
 * A message's value, and under it its headers.
 * @param {{value?: Exact, headers?: Exact, routing_key?: string}} message
 */
export function drawMessage({ value, headers, routing_key: routingKey }) {
  /** @type {HTMLElement[]} */
  const nodes = value === undefined ? [] : [drawFields(value)];
  const summary = element("summary", "quiet", "Headers");
  if (routingKey) summary.append(`, with the routing key ${routingKey}`);
  nodes.push(element("details", "headers", summary, drawFields(headers ?? new Map())));
  return nodes;
}
