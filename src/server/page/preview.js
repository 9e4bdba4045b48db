// Shows what a dry run made of some records, for as long as they stay as they were.

import { Latest } from "./actions.js";
import { drawNotice, element } from "./dom.js";
import { drawMessage } from "./fields.js";
import { count, number, reasonOf } from "./words.js";

/** @import { DryRun } from "./answers.js" */

const MOST_PROBLEMS = 100;

/**
 * @param {number} shown
 * @param {number} total
 * @param {string} noun
 */
function noteIfCut(shown, total, noun) {
  if (shown >= total) return [];
  return [element("p", "quiet", `The first ${number(shown)} of ${count(total, noun)}:`)];
}

/** @param {DryRun} answer */
function drawProblems(answer) {
  const dead = answer.records.filter((record) => record.outcome === "dead");
  const shown = dead.slice(0, MOST_PROBLEMS);
  const notices = shown.map((record) => drawNotice({ tone: "bad", text: record.reason }));
  return [...noteIfCut(shown.length, dead.length, "invalid record"), ...notices];
}

/** @param {DryRun} answer */
function drawMessages(answer) {
  /** @type {HTMLElement[]} */
  const nodes = noteIfCut(answer.preview.length, answer.valid, "message");
  for (const [index, message] of answer.preview.entries()) {
    const which = answer.valid === 1 ? "A message" : `Message ${index + 1}`;
    const title = `${which} of ${message.subject}, version ${message.version}`;
    const summary = element("summary", "notice", title);
    summary.dataset.tone = "good";
    const details = element("details", "", summary, ...drawMessage(message));
    details.open = answer.read === 1;
    nodes.push(details);
  }
  return nodes;
}

/** @param {DryRun} answer */
function drawDryRun(answer) {
  // A dry run counts its valid records as skipped.
  const skipped = answer.skipped - answer.valid;
  const nodes = [...drawProblems(answer), ...drawMessages(answer)];
  if (answer.read !== 1) {
    const parts = [`${number(answer.valid)} valid`, `${number(answer.dead)} invalid`];
    const text = `${count(answer.read, "record")}: ${parts.join(", ")}, ${number(skipped)} skipped`;
    nodes.unshift(element("p", "", text));
  } else if (skipped > 0) {
    nodes.push(drawNotice({ tone: "warn", text: `Skipped: ${answer.records[0].reason}` }));
  }
  return nodes;
}

export class Preview {
  #latest = new Latest();
  #node;

  /**
   * @param {HTMLElement} node
   * @param {HTMLElement} form Any change in it takes the result away.
   */
  constructor(node, form) {
    this.#node = node;
    form.addEventListener("input", () => this.clear());
  }

  clear() {
    this.#latest.cancel();
    this.#node.replaceChildren();
  }

  /** @param {() => Promise<DryRun>} dryRun */
  async show(dryRun) {
    this.#node.replaceChildren(element("p", "quiet", "Working…"));
    await this.#latest.run(
      dryRun(),
      (answer) => this.#node.replaceChildren(...drawDryRun(answer)),
      (reason) => this.showProblem(reason),
    );
  }

  /** @param {unknown} problem */
  showProblem(problem) {
    this.#node.replaceChildren(drawNotice({ tone: "bad", text: reasonOf(problem) }));
  }
}
