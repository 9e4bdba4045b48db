// The inputs in which a record is corrected: one for each field, or one for all of it.

import { element } from "./dom.js";
import { parseExact, writeExact } from "./json.js";

/** @import { Exact, ExactObject } from "./json.js" */

/**
 * @param {string} text
 * @param {string} label
 */
function textArea(text, label) {
  const area = element("textarea", "");
  Object.assign(area, { value: text, ariaLabel: label, spellcheck: false, autocapitalize: "off" });
  area.rows = Math.min(text.split("\n").length, 20);
  return area;
}

/** One field. Unless it is edited, it gives back the very value that it was given. */
class FieldInput {
  #isEdited = false;
  #first;
  #area;
  #isNull = element("input", "");

  /**
   * @param {string} name
   * @param {Exact} value
   */
  constructor(name, value) {
    this.#first = value;
    const text = typeof value === "string" ? value : writeExact(value, "");
    this.#area = textArea(value === null ? "" : text, name);
    Object.assign(this.#isNull, { type: "checkbox", checked: value === null });
    this.#isNull.ariaLabel = `${name} is null`;
    this.#area.addEventListener("input", () => (this.#isNull.checked = false));

    const cells = [this.#area, element("label", "", this.#isNull, "null")];
    this.node = element("div", "", element("dt", "", name), element("dd", "", ...cells));
    this.node.addEventListener("input", () => (this.#isEdited = true));
  }

  /**
   * Text stays text. In any other field, what is typed is JSON if it can be, and else text.
   * @returns {Exact}
   */
  value() {
    if (!this.#isEdited) return this.#first;
    if (this.#isNull.checked) return null;
    const text = this.#area.value;
    if (typeof this.#first === "string") return text;
    try {
      return parseExact(text);
    } catch (error) {
      // A list or an object with a slip in it must not turn into text.
      if (this.#first instanceof Map || Array.isArray(this.#first)) throw error;
      return text;
    }
  }
}

/** A record that is an object, field by field. */
export class FieldInputs {
  /** @type {Map<string, FieldInput>} */
  #inputs = new Map();
  node = element("dl", "fields inputs");

  /** @param {ExactObject} record */
  constructor(record) {
    for (const [name, value] of record) {
      const input = new FieldInput(name, value);
      this.#inputs.set(name, input);
      this.node.append(input.node);
    }
  }

  /** Throws a SyntaxError if what was typed cannot be read. */
  value() {
    /** @type {ExactObject} */
    const record = new Map();
    for (const [name, input] of this.#inputs) record.set(name, input.value());
    return record;
  }
}

/** Any record, as JSON. Keys can be added and removed here. */
export class JsonInput {
  /** @param {Exact} record */
  constructor(record) {
    this.node = textArea(writeExact(record, ""), "The record as JSON");
  }

  /** Throws a SyntaxError if what was typed cannot be read. */
  value() {
    return parseExact(this.node.value);
  }
}

/** The text of a record that could not be read. */
export class TextInput {
  /** @param {string} text */
  constructor(text) {
    this.node = textArea(text, "The record's text");
    this.node.rows += 2;
  }

  value() {
    return this.node.value;
  }
}
