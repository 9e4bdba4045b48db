// What is said at the top of the page, the worst first.

import { onPress } from "./actions.js";
import { post } from "./api.js";
import { drawNotice, fill, find, hasFocus } from "./dom.js";
import { hasNoUsableKey } from "./tiles.js";
import { count, utc } from "./words.js";

/** @import { Status } from "./answers.js" */
/** @import { Notice } from "./dom.js" */

const TONES_IN_ORDER = ["bad", "warn", "plain", "good"];

/**
 * @param {Status} status
 * @returns {Generator<Notice>}
 */
function* aboutSending(status) {
  const { refusing, trouble, trouble_kind: kind } = status;
  if (status.sandbox) {
    yield {
      tone: "plain",
      text: "This is a sandbox: messages are kept in its history, and go nowhere.",
    };
  }
  if (!status.enabled) {
    yield { tone: "warn", text: "The config says enabled: false, so every record is skipped." };
  }
  if (refusing) {
    const what = "Records that cannot be sent at once are refused, and callers get 503";
    yield { tone: "bad", text: `${what}, since ${utc(refusing.since)}: ${refusing.reason}` };
  }
  // A key's own notice says the same, and names the key.
  const isOfAKey = status.schema_keys.some((key) => key.trouble?.kind === kind);
  if (trouble && trouble !== refusing?.reason && !isOfAKey) {
    const tone = kind === "store" || kind === "login" || kind === "destination" ? "bad" : "warn";
    yield { tone, text: `${effectOfTrouble(status)}: ${trouble}` };
  }
  if (status.history?.trouble) {
    yield { tone: "warn", text: `History is not being recorded: ${status.history.trouble}` };
  }
  for (const { destination, held } of status.held_elsewhere) {
    const what = `${count(held, "message")} held for ${destination}`;
    const text = `${what}, which this config does not reach. See avropub outbox retarget.`;
    yield { tone: "warn", text };
  }
}

/** @param {Status} status */
function effectOfTrouble(status) {
  if (status.trouble_kind === "store") return "The store has failed";
  if (status.refusing || hasNoUsableKey(status)) return "Messages cannot be sent";
  return status.held > 0 ? "Messages are being held" : "New messages will be held";
}

/**
 * @param {Status} status
 * @returns {Generator<Notice>}
 */
function* aboutKeys(status) {
  if (hasNoUsableKey(status)) {
    yield { tone: "bad", text: "No schema key can be used, so every call is refused." };
  }
  for (const {
    key,
    problem,
    problem_kind: kind,
    trouble,
    passed_over: newer,
  } of status.schema_keys) {
    if (problem && kind !== "loading" && status.enabled) {
      yield { tone: "bad", text: `Calls for ${key} are refused: ${problem}` };
    }
    if (trouble) {
      const tone = trouble.kind === "nack" ? "warn" : "bad";
      const what = `Messages of ${key} cannot be sent, since ${utc(trouble.since)}`;
      yield { tone, text: `${what}: ${trouble.reason}` };
    }
    if (newer) {
      const text = `${key}: version ${newer.version} is passed over: ${newer.reason}`;
      yield { tone: "warn", text };
    }
  }
}

/**
 * @param {Status} status
 * @returns {Generator<Notice>}
 */
function* aboutConfig({ reload }) {
  if (reload.failure) {
    const { time, reason } = reload.failure;
    yield { tone: "warn", text: `The reload at ${utc(time)} changed nothing: ${reason}` };
  }
  if (reload.changed_files.length > 0) {
    const files = reload.changed_files.join(", ");
    yield { tone: "warn", text: `Changed on disk, and not loaded yet: ${files}` };
  }
  if (reload.needs_restart.length > 0) {
    const settings = reload.needs_restart.join(", ");
    yield { tone: "warn", text: `Changed, and not in force until a restart: ${settings}` };
  }
}

/**
 * @param {Status} status
 * @returns {Generator<Notice>}
 */
function* aboutRelay({ relay }) {
  if (!relay) return;
  if (relay.trouble) {
    yield { tone: "bad", text: `The rows of ${relay.table} are not being read: ${relay.trouble}` };
  }
  for (const { key, backlog, problem } of relay.keys) {
    if (!problem) continue;
    const text = `${relay.table} keeps ${count(backlog, "row")} of ${key}: ${problem}`;
    yield { tone: "bad", text };
  }
}

/** @param {Status} status */
export function showNotices(status) {
  const topics = [aboutSending, aboutKeys, aboutRelay, aboutConfig];
  const notices = topics.flatMap((about) => [...about(status)]);
  notices.sort(
    (one, other) => TONES_IN_ORDER.indexOf(one.tone) - TONES_IN_ORDER.indexOf(other.tone),
  );
  fill(find("#notices"), notices, drawNotice);

  const row = find("#reload");
  const isWanted = status.may.includes("operate") && status.reload.changed_files.length > 0;
  row.hidden = !isWanted && !hasFocus(row);
  if (row.hidden) find(".result", row).replaceChildren();
}

onPress(find("#reload button"), find("#reload .result"), async () => {
  await post("v1/reload");
  return { tone: "good", text: "The config and the templates were loaded again." };
});
