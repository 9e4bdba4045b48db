// The form in which one dead record is corrected, previewed and sent.

import { onPress } from "./actions.js";
import { post } from "./api.js";
import { RETRY, retry } from "./changes.js";
import { find, findAs, fromTemplate, onSubmit, setText } from "./dom.js";
import { FieldInputs, JsonInput, TextInput } from "./inputs.js";
import { parseExact, writeExact } from "./json.js";
import { Preview } from "./preview.js";

/** @import { Letter } from "./answers.js" */

/** @param {Letter} letter */
function inputFor({ record_json: json, record }) {
  if (json === undefined) return new TextInput(record ?? "");
  const fields = parseExact(json);
  return fields instanceof Map ? new FieldInputs(fields) : new JsonInput(fields);
}

export class Editor {
  node = fromTemplate("#editor");
  #form = findAs("form", HTMLFormElement, this.node);
  #preview = new Preview(find(".preview", this.node), this.#form);
  #id;
  #input;

  /**
   * @param {Letter} letter
   * @param {HTMLElement} result Where to say what became of the correction.
   * @param {() => void} close
   */
  constructor(letter, result, close) {
    this.#id = letter.id;
    this.#input = inputFor(letter);
    this.#showInput();
    find(".switch", this.node).hidden = !(this.#input instanceof FieldInputs);

    this.#form.addEventListener("input", () => result.replaceChildren());
    onSubmit(this.#form, () => {
      result.replaceChildren();
      this.#preview.show(async () => post(`${RETRY}?dry_run=true`, this.#body()));
    });
    onPress(find(".send", this.node), result, async () => {
      this.#preview.clear();
      return retry(this.#body());
    });
    find(".switch", this.node).addEventListener("click", () => this.#switchInput());
    find(".cancel", this.node).addEventListener("click", close);
  }

  focus() {
    (this.node.querySelector("textarea") ?? find(".switch", this.node)).focus();
  }

  /** Throws a SyntaxError if what was typed cannot be read. */
  #body() {
    const name = this.#input instanceof TextInput ? "text" : "record";
    return `{"ids": [${this.#id}], "${name}": ${writeExact(this.#input.value())}}`;
  }

  #showInput() {
    find(".input", this.node).replaceChildren(this.#input.node);
    const isJson = this.#input instanceof JsonInput;
    setText(find(".switch", this.node), isJson ? "Edit as fields" : "Edit as JSON");
  }

  #switchInput() {
    try {
      const record = this.#input.value();
      const wantsFields = this.#input instanceof JsonInput && record instanceof Map;
      this.#input = wantsFields ? new FieldInputs(record) : new JsonInput(record);
      this.#showInput();
    } catch (error) {
      this.#preview.showProblem(error);
    }
  }
}
