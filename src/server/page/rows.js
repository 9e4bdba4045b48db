// Keeps a list in step with the service, without taking anything from under the user.

import { find, hasFocus } from "./dom.js";

/**
 * @template Item
 * @typedef {object} Row
 * @property {HTMLElement} node
 * @property {(item: Item) => void} update
 * @property {() => void} markGone Shows that the service no longer has its item.
 */

/**
 * Whether the user is at a row, is editing in it, or has yet to read a result in it.
 * @param {HTMLElement} node
 */
function isInUse(node) {
  return hasFocus(node) || node.querySelector(".result > *, .editor") !== null;
}

/**
 * A row is made once and keeps its place, so that it stays open, keeps the focus, and does not move
 * a button from under the pointer.
 * @template Item
 */
export class Rows {
  /** @type {Map<string | number, Row<Item>>} */
  #rows = new Map();
  #list;
  #nameOf;
  #makeRow;

  /**
   * @param {HTMLElement} list
   * @param {(item: Item) => string | number} nameOf
   * @param {(item: Item) => Row<Item>} makeRow
   */
  constructor(list, nameOf, makeRow) {
    this.#list = list;
    this.#nameOf = nameOf;
    this.#makeRow = makeRow;
  }

  /** @param {Item[]} items */
  show(items) {
    const names = new Set(items.map(this.#nameOf));
    for (const [name, row] of this.#rows) {
      if (names.has(name)) continue;
      if (isInUse(row.node)) row.markGone();
      else this.#remove(name);
    }
    for (const item of items) {
      (this.#rows.get(this.#nameOf(item)) ?? this.#add(item)).update(item);
    }
  }

  clear() {
    for (const name of this.#rows.keys()) this.#remove(name);
  }

  /** @param {Item} item */
  #add(item) {
    const name = this.#nameOf(item);
    const row = this.#makeRow(item);
    find(":scope > .gone button", row.node).addEventListener("click", () => this.#remove(name));
    this.#rows.set(name, row);
    this.#list.append(row.node);
    return row;
  }

  /** @param {string | number} name */
  #remove(name) {
    const node = this.#rows.get(name)?.node;
    if (node && hasFocus(node)) find("#letters-title").focus();
    node?.remove();
    this.#rows.delete(name);
  }
}
