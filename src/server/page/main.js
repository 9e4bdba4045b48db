// The operators' page. This asks for the status once a second, and hands it to each part.

import { Refused, get, token } from "./api.js";
import { showChart } from "./chart.js";
import { find, setText } from "./dom.js";
import { showHistory } from "./history.js";
import { showKeys } from "./keys.js";
import { showLetters } from "./letters.js";
import { showNotices } from "./notices.js";
import { askForToken, showSignedIn } from "./sign-in.js";
import { beginSilence, endSilence } from "./silence.js";
import { brokerTile, hasNoUsableKey, showTiles } from "./tiles.js";
import { showTry } from "./try.js";
import { count, duration, facts } from "./words.js";

/** @import { Status } from "./answers.js" */

const PAUSE_MS = 1000;
/** With the pause, this makes a silence known within three seconds. */
const PATIENCE_MS = 1800;
const TIMEOUT_MS = 10000;

/** @param {Status} status */
function headline(status) {
  if (status.refusing || hasNoUsableKey(status)) return "Refusing records";
  return status.sandbox ? "Sandbox" : brokerTile(status).figure;
}

/** @param {Status} status */
function show(status) {
  const { skipped, refused_calls: refused } = status.totals;
  document.title = `avropub · ${headline(status)}`;
  setText(find("#destination"), status.destination);
  setText(
    find("#about"),
    facts(`version ${status.version}`, `up ${duration(status.uptime_seconds)}`),
  );
  const totals = `${count(refused, "call")} refused and ${count(skipped, "record")} skipped`;
  setText(find("#totals"), `Since the start: ${totals}.`);
  showSignedIn();
  showNotices(status);
  showTiles(status);
  showChart(status.chart, Date.parse(status.now));
  showKeys(status);
  showTry(status);
  showHistory(status);
  showLetters(status);
}

/** @returns {Promise<Status>} */
async function fetchStatus() {
  const patience = setTimeout(beginSilence, PATIENCE_MS);
  try {
    return await get("v1/status", { chart: true }, TIMEOUT_MS);
  } finally {
    clearTimeout(patience);
  }
}

/** @param {Refused} refusal */
function isAboutTheToken(refusal) {
  return refusal.status === 401 || (refusal.status === 403 && token.get() !== null);
}

for (;;) {
  const answer = await fetchStatus().catch((/** @type {Error} */ error) => error);
  if (answer instanceof Refused && isAboutTheToken(answer)) {
    endSilence();
    await askForToken(answer);
    continue;
  }
  if (answer instanceof Error) {
    beginSilence(answer);
  } else {
    endSilence(answer);
    show(answer);
  }
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
}
