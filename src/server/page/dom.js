// Makes and finds nodes. Whatever the service sends goes in as text, never as markup.

/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */
/** @typedef {{tone: Tone, text: string}} Notice */

/**
 * The first match of `selector`, which the page is known to have.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} [within]
 */
export function findAs(selector, kind, within = document) {
  const node = within.querySelector(selector);
  if (!(node instanceof kind)) throw new TypeError(`the page has no ${selector}`);
  return node;
}

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 */
export function find(selector, within = document) {
  return findAs(selector, HTMLElement, within);
}

/**
 * A copy of the element in a template.
 * @param {string} selector
 */
export function fromTemplate(selector) {
  const { content } = findAs(selector, HTMLTemplateElement);
  return find("*", document.importNode(content, true));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/** @param {Notice} notice */
export function drawNotice({ tone, text }) {
  const node = element("p", "notice", text);
  node.dataset.tone = tone;
  return node;
}

/**
 * Leaves unchanged text alone, so that it stays selected and is not read out again.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Fills `node` from `items`, unless it already shows them.
 * @template Item
 * @param {Element} node
 * @param {Item[]} items
 * @param {(item: Item) => Node | Node[]} draw
 */
export function fill(node, items, draw) {
  const json = JSON.stringify(items);
  if (drawnFrom.get(node) !== json) node.replaceChildren(...items.flatMap((item) => draw(item)));
  drawnFrom.set(node, json);
}

/** @param {Element} node */
export function hasFocus(node) {
  return node.contains(document.activeElement);
}

/**
 * Hides a node. If the focus is inside it, the focus goes to `heir`.
 * @param {HTMLElement} node
 * @param {HTMLElement} heir
 */
export function hide(node, heir) {
  if (hasFocus(node)) heir.focus();
  node.hidden = true;
}

/**
 * The fields of a form that are not blank, by name.
 * @param {HTMLFormElement} form
 */
export function filledIn(form) {
  /** @type {Record<string, string>} */
  const values = {};
  for (const [name, value] of new FormData(form)) {
    if (String(value).trim()) values[name] = String(value).trim();
  }
  return values;
}

/**
 * @param {HTMLFormElement} form
 * @param {() => void} action
 */
export function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
  // In a text area, Enter alone starts a line.
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
}
