// The dead letters of one cause: their count, the first of them, and what acts on them all.

import { Latest, onPress } from "./actions.js";
import { get } from "./api.js";
import { purge, retry } from "./changes.js";
import { find, findAs, fromTemplate, hide, setText } from "./dom.js";
import { LetterRow } from "./letter.js";
import { Rows } from "./rows.js";
import { count, facts, number } from "./words.js";

/** @import { Letter, Letters, Reason } from "./answers.js" */

const FIRST_LETTERS = 3;
const LARGEST_PAGE = 1000;

export class GroupRow {
  node = fromTemplate("#group");
  #details = findAs("details", HTMLDetailsElement, this.node);
  #latest = new Latest();
  #wanted = FIRST_LETTERS;
  /** @type {Rows<Letter>} */
  #letters = new Rows(
    find(".letters", this.node),
    (letter) => letter.id,
    (letter) => new LetterRow(letter),
  );
  #reason;
  #filter;

  /**
   * @param {Reason} reason
   * @param {Record<string, string>} search What the user is looking for, if anything.
   */
  constructor(reason, search) {
    this.#reason = reason;
    this.#filter = { ...search, group: reason.group };
    const cause = reason.cause.replaceAll("_", " ");
    setText(this.#part(".where"), facts(reason.key, `failed to ${reason.stage}`, cause));

    this.#details.addEventListener("toggle", () => this.#showLetters());
    this.#part(":scope > details > .more button").addEventListener("click", () => {
      this.#wanted *= 3;
      this.#showLetters();
    });
    const result = this.#part(":scope > .result");
    onPress(this.#part(".retry-group"), result, () => retry(this.#choice()));
    onPress(this.#part(".purge-group"), result, () => {
      return purge(this.#choice(), count(this.#reason.count, "dead letter"));
    });
  }

  open() {
    this.#details.open = true;
  }

  /** @param {Reason} reason */
  update(reason) {
    this.#reason = reason;
    this.#part(":scope > .gone").hidden = true;
    this.#part(":scope > .actions").hidden = false;
    setText(this.#part(".count"), number(reason.count));
    setText(this.#part(".reason"), (reason.count > 1 ? "Such as: " : "") + reason.reason);
    const all = reason.count > 1 ? ` all ${number(reason.count)}` : "";
    setText(this.#part(".retry-group"), `Retry${all}`);
    setText(this.#part(".purge-group"), `Delete${all}`);
    for (const button of this.#part(":scope > .actions").children) {
      button.ariaLabel = `${button.textContent}: ${reason.reason}`;
    }
    this.#showLetters();
  }

  markGone() {
    const gone = this.#part(":scope > .gone");
    gone.hidden = false;
    hide(this.#part(":scope > .actions"), find("button", gone));
    setText(this.#part(".count"), "0");
    this.#latest.cancel();
    this.#show({ dead_letters: [], total: 0, next: null });
  }

  /** @param {string} selector */
  #part(selector) {
    return find(selector, this.node);
  }

  /** Those that were counted. A letter that has come since is not touched unseen. */
  #choice() {
    return JSON.stringify({ ...this.#filter, through: this.#reason.last_id });
  }

  async #showLetters() {
    if (!this.#details.open) return;
    await this.#latest.run(
      this.#fetchLetters(),
      (page) => this.#show(page),
      (reason) => setText(this.#part(":scope > details > .more p"), reason),
    );
  }

  /** The service gives a shorter page when the letters are large, so it may take several. */
  async #fetchLetters() {
    /** @type {Letters} */
    const all = { dead_letters: [], total: 0, next: 0 };
    while (all.next !== null && all.dead_letters.length < this.#wanted) {
      const limit = Math.min(this.#wanted - all.dead_letters.length, LARGEST_PAGE);
      /** @type {Letters} */
      const page = await get("v1/dead-letters", { ...this.#filter, after: all.next, limit });
      all.dead_letters.push(...page.dead_letters);
      all.total = page.total;
      all.next = page.next;
    }
    return all;
  }

  /** @param {Letters} page */
  #show({ dead_letters: letters, total, next }) {
    this.#letters.show(letters);
    const more = this.#part(":scope > details > .more");
    const note = next === null ? "" : `The oldest ${number(letters.length)} of ${number(total)}`;
    setText(find("p", more), note);
    if (next === null) hide(find("button", more), this.#part("summary"));
    else find("button", more).hidden = false;
  }
}
