// Retries and deletes dead letters, and words what became of them.

import { post } from "./api.js";
import { count, number } from "./words.js";

/** @import { Retried } from "./answers.js" */
/** @import { Notice } from "./dom.js" */

export const RETRY = "v1/dead-letters/retry";

/** Sends the event `change` after anything that may have changed the dead letters. */
export const store = new EventTarget();

/**
 * @param {string} path
 * @param {string} body
 */
async function change(path, body) {
  try {
    return await post(path, body);
  } finally {
    store.dispatchEvent(new Event("change"));
  }
}

/** @param {Retried} retried */
function toneOf(retried) {
  if (retried.dead || retried.stopped_because) return "bad";
  if (retried.held || retried.skipped || retried.elsewhere || !retried.confirmed) return "warn";
  return "good";
}

/**
 * @param {string} body Which letters, and perhaps a correction, as JSON.
 * @returns {Promise<Notice>}
 */
export async function retry(body) {
  /** @type {Retried} */
  const retried = await change(RETRY, body);
  const parts = [];
  if (retried.confirmed) parts.push(`${number(retried.confirmed)} confirmed`);
  if (retried.held) parts.push(`${number(retried.held)} held`);
  if (retried.dead) parts.push(`${number(retried.dead)} dead again`);
  if (retried.skipped) parts.push(`${number(retried.skipped)} skipped`);
  if (retried.elsewhere) parts.push(`${number(retried.elsewhere)} for another destination`);

  let text = parts.length > 0 ? `Retried: ${parts.join(", ")}.` : "Nothing was retried.";
  if (retried.skipped_because) text += ` Skipped because ${retried.skipped_because}.`;
  if (retried.stopped_because) text += ` It stopped early: ${retried.stopped_because}.`;
  return { tone: toneOf(retried), text };
}

/**
 * @param {string} body Which letters, as JSON.
 * @param {string} what The same in words, for the question.
 * @returns {Promise<Notice | null>}
 */
export async function purge(body, what) {
  if (!confirm(`Delete ${what}? This cannot be undone.`)) return null;
  const { purged } = await change("v1/dead-letters/purge", body);
  return { tone: "good", text: `Deleted ${count(purged, "dead letter")}.` };
}
