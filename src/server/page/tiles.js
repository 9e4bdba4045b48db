// The tiles. Each caption is chosen from the whole status, so that it is true in every state.

import { find, setText } from "./dom.js";
import { age, duration, number, utc } from "./words.js";

/** @import { Relay, Status } from "./answers.js" */
/** @typedef {{tone: import("./dom.js").Tone, figure: string, note: string}} Tile */

/** A busy relay always has some rows in its table. They are a worry once they are this old. */
const LATE_ROW_SECONDS = 10;

/** @type {Record<string, string>} */
const TROUBLES = {
  outage: "Down",
  login: "Login refused",
  alarm: "Blocked",
  destination: "No destination",
  nack: "Refusing",
};

/** @param {Status} status */
export function hasNoUsableKey(status) {
  const isLoading = status.schema_keys.some((key) => key.problem_kind === "loading");
  return status.enabled && status.usable_keys === 0 && !isLoading;
}

/**
 * @param {Status} status
 * @returns {Tile}
 */
export function brokerTile(status) {
  const { trouble_kind: kind, trouble_since: since } = status;
  if (status.sandbox) return { tone: "plain", figure: "None", note: "A sandbox sends nothing" };
  if (!status.enabled) return { tone: "warn", figure: "Disabled", note: "No connection is made" };
  if (kind && kind in TROUBLES) {
    const tone = kind === "alarm" || kind === "nack" ? "warn" : "bad";
    const note = since ? `Since ${utc(since)}, ${age(since, status.now)} ago` : "";
    return { tone, figure: TROUBLES[kind], note };
  }
  const note = `${number(status.totals.confirmed)} confirmed since the start`;
  if (!status.connected) return { tone: "warn", figure: "Connecting", note };
  return { tone: "good", figure: "Connected", note };
}

/**
 * @param {Status} status
 * @returns {Tile}
 */
function circuitTile(status) {
  if (status.circuit === "closed") return { figure: "Closed", ...whileClosed(status) };
  if (status.circuit === "half-open") {
    return { tone: "warn", figure: "Half open", note: "Testing whether sending works again" };
  }
  const isRefusing = status.refusing || hasNoUsableKey(status);
  const note = isRefusing ? "Nothing is sent, and records are refused" : "New messages are held";
  return { tone: "bad", figure: "Open", note };
}

/**
 * A closed circuit is in nobody's way, but something else may be.
 * @param {Status} status
 * @returns {Omit<Tile, "figure">}
 */
function whileClosed(status) {
  if (!status.enabled) return { tone: "plain", note: "Every record is skipped" };
  if (hasNoUsableKey(status)) return { tone: "bad", note: "No key can be used: calls are refused" };
  if (status.usable_keys === 0) return { tone: "plain", note: "Waiting for the schemas" };
  if (status.sandbox) return { tone: "plain", note: "Valid messages are confirmed here" };
  if (status.refusing) return { tone: "warn", note: "What cannot be sent is refused" };
  if (status.trouble || !status.connected || status.schema_keys.some((key) => key.trouble)) {
    return { tone: "warn", note: "What cannot be sent is held" };
  }
  if (status.held > 0) return { tone: "plain", note: "Held messages go out first" };
  if (status.usable_keys < status.schema_keys.length) {
    return { tone: "plain", note: "Messages of usable keys are sent at once" };
  }
  return { tone: "good", note: "Messages are sent at once" };
}

/**
 * @param {Status} status
 * @returns {Tile}
 */
function outboxTile(status) {
  const figure = number(status.held);
  const oldest = status.oldest_held_at;
  const waiting = oldest ? `The oldest has waited ${age(oldest, status.now)}` : "Waiting to go out";
  if (status.refusing) {
    const note = status.held > 0 ? `It takes no more. ${waiting}` : "It takes nothing";
    return { tone: "bad", figure, note };
  }
  if (status.held > 0) return { tone: "warn", figure, note: waiting };
  if (status.trouble_kind === "store") return { tone: "bad", figure, note: "The store has failed" };
  if (status.held_elsewhere.length > 0) {
    return { tone: "warn", figure, note: "Some are held for another destination" };
  }
  return { tone: "plain", figure, note: "No message is held" };
}

/**
 * @param {Status} status
 * @returns {Tile}
 */
function deadTile({ dead_letters: dead }) {
  if (dead === null) return { tone: "bad", figure: "Unknown", note: "The store cannot be read" };
  if (dead === 0) return { tone: "plain", figure: "0", note: "None is stored" };
  return { tone: "bad", figure: number(dead), note: "Kept until sent or deleted" };
}

/**
 * @param {Relay} relay
 * @returns {Tile}
 */
function relayTile({ table, role, trouble, backlog, oldest_age_seconds: oldest, keys }) {
  if (trouble) return { tone: "bad", figure: "Unknown", note: `${table} cannot be read` };
  if (role === "disabled" || role === "stopped") {
    return { tone: "warn", figure: "Unknown", note: `The relay is ${role}` };
  }
  if (backlog === null) return { tone: "plain", figure: "Unknown", note: `Counting ${table}` };

  let note = `No row is in ${table}`;
  if (backlog > 0) note = `The oldest row of ${table} has waited ${duration(oldest ?? 0)}`;
  if (role === "standby") note += ". Another relay is active";
  const figure = number(backlog);
  if (keys.some((key) => key.problem)) return { tone: "bad", figure, note };
  return { tone: (oldest ?? 0) >= LATE_ROW_SECONDS ? "warn" : "plain", figure, note };
}

/**
 * @param {string} selector
 * @param {Tile} tile
 */
function showTile(selector, { tone, figure, note }) {
  const node = find(selector);
  node.dataset.tone = tone;
  setText(find(".figure", node), figure);
  setText(find(".quiet", node), note);
}

/** @param {Status} status */
export function showTiles(status) {
  showTile("#broker", brokerTile(status));
  showTile("#circuit", circuitTile(status));
  showTile("#outbox", outboxTile(status));
  showTile("#dead", deadTile(status));
  find("#relay").hidden = !status.relay;
  if (status.relay) showTile("#relay", relayTile(status.relay));
}
