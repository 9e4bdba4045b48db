// Says when the service does not answer, and how old the numbers on the page are.

import { Refused } from "./api.js";
import { showChart } from "./chart.js";
import { find, setText } from "./dom.js";
import { duration, utc } from "./words.js";

/** @import { Status } from "./answers.js" */

const TICK_MS = 500;

/** @type {{status: Status, receivedAt: number} | null} */
let last = null;
/** @type {number | undefined} */
let ticking;

function showAge() {
  if (!last) return;
  const { status, receivedAt } = last;
  const elapsed = Date.now() - receivedAt;
  const text = `What is shown is ${duration(elapsed / 1000)} old, from ${utc(status.now)}.`;
  setText(find("#silence .age"), text);
  showChart(status.chart, Date.parse(status.now) + elapsed);
}

/** @param {unknown} [error] Why there is no status, unless the call is just taking long. */
export function beginSilence(error) {
  const text =
    error instanceof Refused
      ? `The service gives no status: ${error.message}.`
      : "The service is not answering.";
  setText(find("#silence [role=alert]"), text);
  find("#silence").hidden = false;
  find("main").classList.add("stale");
  document.title = "avropub · No answer";
  showAge();
  ticking ??= setInterval(showAge, TICK_MS);
}

/** @param {Status} [status] The answer, if it is a status. */
export function endSilence(status) {
  if (status) last = { status, receivedAt: Date.now() };
  clearInterval(ticking);
  ticking = undefined;
  find("#silence").hidden = true;
  find("main").classList.remove("stale");
}
