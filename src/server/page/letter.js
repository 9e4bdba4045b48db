// One dead letter: what is wrong, what it holds, and what can be done with it alone.

import { Latest, onPress } from "./actions.js";
import { get } from "./api.js";
import { purge, retry } from "./changes.js";
import { element, find, fromTemplate, hide, setText } from "./dom.js";
import { Editor } from "./editor.js";
import { drawFields, drawMessage, drawText } from "./fields.js";
import { parseExact } from "./json.js";
import { count, facts, utc } from "./words.js";

/** @import { Letter, Letters } from "./answers.js" */

/** @param {Letter} letter */
function drawContent(letter) {
  if (letter.record_json !== undefined) return [drawFields(parseExact(letter.record_json))];
  if (letter.record !== undefined) {
    const text = element("pre", "", drawText(letter.record));
    if (!letter.columns) return [text];
    return [element("p", "quiet", `Columns: ${letter.columns.join(", ")}`), text];
  }
  if (letter.value !== undefined) return drawMessage(letter);
  const note = element("p", "quiet", "Its body cannot be decoded. In base64:");
  return [note, element("pre", "", drawText(letter.body_base64 ?? "")), ...drawMessage(letter)];
}

/** @param {Letter} letter */
function describe(letter) {
  return facts(
    utc(letter.time),
    letter.source,
    letter.item !== undefined && `item ${letter.item}`,
    letter.caller && `caller ${letter.caller}`,
    letter.batch && `batch ${letter.batch}`,
    letter.retries > 0 && `retried ${count(letter.retries, "time")}`,
    `message ${letter.message_id}`,
  );
}

export class LetterRow {
  node = fromTemplate("#letter");
  #result = find(":scope > .result", this.node);
  #latest = new Latest();
  #letter;
  /** A letter changes only when it fails again, which gives it a new time. */
  #drawnAt = "";

  /** @param {Letter} letter */
  constructor(letter) {
    this.#letter = letter;
    const name = `dead letter ${letter.id}`;
    const choice = JSON.stringify({ ids: [letter.id] });
    setText(this.#part("h3"), `No. ${letter.id}`);
    for (const button of this.#part(".actions").children) {
      button.ariaLabel = `${button.textContent} ${name}`;
    }
    this.#part(".edit").addEventListener("click", () => this.#openEditor());
    onPress(this.#part(".retry"), this.#result, () => retry(choice));
    onPress(this.#part(".purge"), this.#result, () => purge(choice, name));
  }

  /** @param {Letter} letter */
  update(letter) {
    this.#latest.cancel();
    this.#part(".gone").hidden = true;
    this.#show(letter);
  }

  /** A correction that fails in a new way moves its letter to another group, and the work goes on. */
  markGone() {
    /** @type {Promise<Letters>} */
    const asked = get("v1/dead-letters", { ids: this.#letter.id });
    this.#latest.run(
      asked,
      ({ dead_letters: [letter] }) => {
        this.#sayWhere(letter ? "It is now counted elsewhere." : "It has been sent or deleted.");
        if (letter) this.#show(letter);
        else hide(this.#part(".body"), this.#part(".gone button"));
      },
      () => this.#sayWhere("It is no longer in this group."),
    );
  }

  /** @param {string} text */
  #sayWhere(text) {
    setText(this.#part(".gone span"), text);
    this.#part(".gone").hidden = false;
  }

  /** @param {Letter} letter */
  #show(letter) {
    this.#letter = letter;
    this.#part(".body").hidden = false;
    const drawnAt = `${letter.time} ${letter.retries}`;
    if (drawnAt === this.#drawnAt) return;
    this.#drawnAt = drawnAt;

    setText(this.#part(".facts"), describe(letter));
    const problems = letter.problems.map(({ error }) => element("li", "problem", error));
    this.#part(".problems").replaceChildren(...problems);
    this.#part(".content").replaceChildren(...drawContent(letter));
    this.#part(".edit").hidden = letter.record === undefined || letter.cause === "damaged";
  }

  /** @param {string} selector */
  #part(selector) {
    return find(selector, this.node);
  }

  #openEditor() {
    const editor = new Editor(this.#letter, this.#result, () => {
      this.#part(".view").hidden = false;
      this.#part(".edit").focus();
      editor.node.remove();
    });
    this.#result.replaceChildren();
    this.#part(".body").append(editor.node);
    editor.focus();
    this.#part(".view").hidden = true;
  }
}
