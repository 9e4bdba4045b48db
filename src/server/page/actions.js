// Runs what a button does, and shows the result beside it.

import { NoAnswer } from "./api.js";
import { drawNotice } from "./dom.js";
import { reasonOf } from "./words.js";

/** @import { Notice } from "./dom.js" */

/**
 * @param {unknown} error
 * @returns {Notice}
 */
function failure(error) {
  const doubt = error instanceof NoAnswer ? " It may have acted all the same." : "";
  return { tone: "bad", text: reasonOf(error) + doubt };
}

/**
 * Runs `action` on each press, one at a time. It gives null if the user has changed their mind.
 * @param {HTMLElement} button
 * @param {HTMLElement} result
 * @param {() => Promise<Notice | null>} action
 */
export function onPress(button, result, action) {
  button.addEventListener("click", async () => {
    // A button that was really disabled would lose the focus.
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    result.replaceChildren(drawNotice({ tone: "plain", text: "Working…" }));
    const notice = await action().catch(failure);
    button.ariaDisabled = null;
    result.replaceChildren(...(notice ? [drawNotice(notice)] : []));
  });
}

/** Of several calls for one place on the page, lets only the last one show its answer. */
export class Latest {
  #calls = 0;

  /** Makes the calls that are under way out of date. */
  cancel() {
    this.#calls++;
  }

  /**
   * @template Answer
   * @param {Promise<Answer>} call
   * @param {(answer: Answer) => void} show
   * @param {(reason: string) => void} showFailure
   */
  async run(call, show, showFailure) {
    const number = ++this.#calls;
    await call.then(
      (answer) => number === this.#calls && show(answer),
      (error) => number === this.#calls && showFailure(reasonOf(error)),
    );
  }
}
