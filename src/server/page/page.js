// The operators' page. Whatever the service sends goes into the document as text, never as markup.

const POLL_MS = 1000;
/** Grouping reads the store, so it is asked for less often, and sooner if the count has changed. */
const REGROUP_MS = { changed: 2000, unchanged: 15000 };
const MOST_GROUPS = 50;
const LETTERS_AT_A_TIME = 3;
const MOST_PROBLEMS = 10;
const LONGEST_TEXT = 20000;

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const number = (value) => Math.round(value).toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function notice(tone, text) {
  const node = element("p", "notice", text);
  node.dataset.tone = tone;
  return node;
}

/** A block that may scroll, and so must be within the keyboard's reach. */
function block(text) {
  const shown =
    text.length > LONGEST_TEXT
      ? `${text.slice(0, LONGEST_TEXT)}… (${number(text.length)} in all)`
      : text;
  return Object.assign(element("pre", "", shown), { tabIndex: 0 });
}

/** Leaves unchanged text alone, so that it stays selected and is not read out again. */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const drawnFrom = new WeakMap();

/** Fills `node` from `items`, unless it already shows them. */
function fill(node, items, draw) {
  const json = JSON.stringify(items);
  if (drawnFrom.get(node) !== json) node.replaceChildren(...items.flatMap(draw));
  drawnFrom.set(node, json);
}

// Calls

class Unauthorized extends Error {}

/** Where the service is. It may be under any prefix, with or without a final slash. */
const BASE = location.origin + location.pathname.replace(/\/?$/, "/");
/** One site may have several services, each with its own token. */
const TOKEN_ITEM = `avropub-token ${BASE}`;

/** Returns the answer's text. */
async function callForText(path, body) {
  const token = sessionStorage.getItem(TOKEN_ITEM);
  const headers = {};
  if (token) headers.Authorization = `Bearer ${token}`;
  if (body) headers["Content-Type"] = "application/json";
  const signal = body ? undefined : AbortSignal.timeout(10000);
  const response = await fetch(BASE + path, {
    method: body ? "POST" : "GET",
    headers,
    body,
    signal,
  });
  const text = await response.text();
  if (response.ok || response.status === 422) return text;
  const isOurs = response.headers.get("Content-Type") === "application/json";
  const reason = isOurs ? JSON.parse(text).error : `HTTP ${response.status}`;
  throw response.status === 401 ? new Unauthorized(reason) : new Error(reason);
}

const call = async (path, body) =>
  JSON.parse(await callForText(path, body && JSON.stringify(body)));

// Status

function showTile(id, { tone, figure, note }) {
  const [figureNode, noteNode] = byId(id).querySelectorAll("dd");
  byId(id).dataset.tone = tone;
  setText(figureNode, figure);
  setText(noteNode, note);
}

function duration(seconds) {
  if (seconds >= 86400) return count(Math.floor(seconds / 86400), "day");
  if (seconds >= 3600) return count(Math.floor(seconds / 3600), "hour");
  if (seconds >= 60) return count(Math.floor(seconds / 60), "minute");
  return "under a minute";
}

function brokerState(status) {
  if (!status.enabled) return { tone: "warn", figure: "Disabled" };
  if (status.trouble_kind === "login") return { tone: "bad", figure: "Login refused" };
  if (status.connected && status.trouble) return { tone: "warn", figure: "In trouble" };
  if (status.connected) return { tone: "good", figure: "Connected" };
  if (status.trouble) return { tone: "bad", figure: "Down" };
  return { tone: "warn", figure: "Connecting" };
}

const CIRCUITS = {
  closed: { tone: "good", figure: "Closed", note: "Messages go straight to the broker" },
  "half-open": { tone: "warn", figure: "Half open", note: "Trying one message at a time" },
  open: { tone: "bad", figure: "Open", note: "Messages go straight to the outbox" },
};

function showStatus(status) {
  setText(byId("destination"), status.destination);
  setText(byId("about"), `version ${status.version} · up ${duration(status.uptime_seconds)}`);
  showTiles(status);
  showNotices(status);
  showKeys(status);
}

function showTiles(status) {
  const broker = brokerState(status);
  const { held, dead_letters: dead } = status;
  document.title = `avropub · ${broker.figure}`;
  showTile("broker", { ...broker, note: `${number(status.confirmed)} confirmed since the start` });
  showTile("circuit", CIRCUITS[status.circuit]);
  showTile("outbox", {
    tone: held ? "warn" : "",
    figure: number(held),
    note: held ? "Safe on disk, waiting to go out" : "Nothing is waiting",
  });
  showTile("dead", {
    tone: dead ? "bad" : "",
    figure: number(dead),
    note: dead ? "Kept until retried or deleted" : "Nothing needs attention",
  });
}

function showNotices(status) {
  const notices = status.held_elsewhere.map(
    ({ destination, held }) =>
      `${count(held, "message")} held for ${destination}, which this config does not reach. ` +
      "See avropub outbox retarget.",
  );
  if (status.trouble) {
    const effect =
      status.trouble_kind === "store"
        ? "The state directory has failed"
        : "Messages are being held";
    notices.unshift(`${effect}: ${status.trouble}`);
  }
  if (!status.enabled)
    notices.unshift("The config says enabled: false, so every record is skipped.");
  for (const { key, passed_over } of status.schema_keys) {
    if (passed_over)
      notices.push(`${key}: version ${passed_over.version} is passed over: ${passed_over.reason}`);
  }
  fill(byId("notices"), notices, (text) => notice("warn", text));
}

function showKeys(status) {
  fill(byId("keys"), status.schema_keys, ({ key, subject, version, resolved_version, problem }) => {
    const shown =
      version === "latest" && resolved_version
        ? `latest (${resolved_version})`
        : String(version ?? "none");
    const cells = [element("code", "", key), subject ?? "none", shown];
    const rows = [element("tr", "", ...cells.map((cell) => element("td", "", cell)))];
    if (problem)
      rows.push(
        element("tr", "", Object.assign(element("td", "problem", problem), { colSpan: 3 })),
      );
    return rows;
  });
  fill(
    byId("try-key"),
    status.schema_keys.map(({ key }) => key),
    (key) => new Option(key, key),
  );
}

function showRates(before, now) {
  const seconds = now.uptime_seconds - before.uptime_seconds;
  if (seconds <= 0) return;
  const rate = (total) => Math.max(0, total(now) - total(before)) / seconds;
  const rates = {
    confirmed: rate((status) => status.confirmed),
    held: rate((status) => status.answered.held),
    dead: rate((status) => status.answered.dead),
  };
  for (const [series, value] of Object.entries(rates))
    setText(byId(`rate-${series}`), number(value));
  document.querySelector("rate-chart").add(now.uptime_seconds, rates);
}

// Dead letters

/** One reason's row. It is kept across refreshes, so that it stays open and keeps the focus. */
class Group {
  node = byId("reason").content.firstElementChild.cloneNode(true);
  ids = [];
  #wanted = LETTERS_AT_A_TIME;
  #part = (selector) => this.node.querySelector(selector);

  constructor({ key, stage, cause }) {
    this.#part(".where").textContent =
      `${key} · failed to ${stage} · ${cause.replaceAll("_", " ")}`;
    this.#part("details").addEventListener("toggle", () => this.#showLetters());
    this.#part(".more").addEventListener("click", () => {
      this.#wanted = Math.min(this.#wanted * 3, 1000);
      this.#showLetters();
    });
    onPress(this.#part(".retry"), () => retry({ ids: this.ids }));
    onPress(this.#part(".purge"), () => purge(this.ids));
  }

  update({ ids, reason }) {
    this.ids = ids;
    setText(this.#part(".reason"), ids.length > 1 ? `Such as: ${reason}` : reason);
    this.#part(".retry").ariaLabel = `Retry: ${reason}`;
    setText(this.#part(".count"), number(ids.length));
    this.#showLetters();
  }

  async #showLetters() {
    if (!this.#part("details").open) return;
    const list = this.#part(".letters");
    const more = this.#part(".more");
    try {
      const page = await call(`v1/dead-letters?limit=1000&ids=${this.ids.slice(0, this.#wanted)}`);
      fill(list, page.dead_letters, drawLetter);
    } catch (error) {
      fill(list, [error.message], (text) => element("li", "problem", text));
    }
    const isAll = this.#wanted >= Math.min(this.ids.length, 1000);
    if (isAll && document.activeElement === more) list.querySelector("li:last-child pre")?.focus();
    more.hidden = isAll;
  }
}

function drawLetter(letter) {
  const retries = letter.retries > 0 && `retried ${count(letter.retries, "time")}`;
  const facts = [
    `No. ${letter.id}`,
    new Date(letter.time).toLocaleString(),
    letter.source,
    retries,
  ].filter(Boolean);
  const { message_id, routing_key, headers, body_base64 } = letter;
  const content =
    letter.record ?? JSON.stringify({ message_id, routing_key, headers, body_base64 }, null, 2);
  const columns = letter.columns
    ? [element("p", "quiet", `Columns: ${letter.columns.join(", ")}`)]
    : [];
  const where = element("p", "quiet", facts.join(" · "));
  const error = element("p", "problem", letter.error);
  return element("li", "", where, error, ...columns, block(content));
}

let groups = new Map();
let grouped = { at: -Infinity, total: 0 };

/** Letters of unknown cause are grouped by their error too. */
function groupName({ key, stage, cause, field, reason }) {
  return JSON.stringify([key, stage, cause, field, cause === "unknown" ? reason : null]);
}

async function showReasons() {
  const answer = await call("v1/dead-letters/reasons");
  const list = byId("reasons");
  const known = groups;
  const hadFocus = list.parentElement.contains(document.activeElement) && document.activeElement;
  grouped = { at: performance.now(), total: answer.total };
  groups = new Map();
  for (const reason of answer.reasons.slice(0, MOST_GROUPS)) {
    const name = groupName(reason);
    const group = known.get(name) ?? new Group(reason);
    group.update(reason);
    groups.set(name, group);
  }
  // Rows keep their places, so that a button does not move from under the pointer.
  for (const [name, group] of known) if (!groups.has(name)) group.node.remove();
  for (const [name, group] of groups) if (!known.has(name)) list.append(group.node);

  const shown = [...groups.values()].reduce((sum, group) => sum + group.ids.length, 0);
  let note = "";
  if (answer.total === 0) {
    note = "There are none. A record that cannot be published is kept here, with its reason.";
  } else if (shown < answer.total) {
    note = `These are ${number(shown)} of ${number(answer.total)}. avropub dlq list shows all.`;
  }
  setText(byId("reasons-note"), note);
  byId("retry-all").hidden = answer.total === 0;
  if (hadFocus && !hadFocus.offsetParent) byId("letters-title").focus();
}

async function retry(choice) {
  const answer = await call("v1/dead-letters/retry", choice);
  const words = {
    confirmed: "confirmed",
    held: "held",
    dead: "dead again",
    skipped: "skipped",
    elsewhere: "for another destination",
  };
  const parts = [];
  for (const [name, word] of Object.entries(words)) {
    if (answer[name]) parts.push(`${number(answer[name])} ${word}`);
  }
  const reason = answer.stopped_because ?? answer.skipped_because ?? "";
  const text = `Retried: ${parts.join(", ") || "none was left"}. ${reason}`;
  return { tone: toneOfRetry(answer), text };
}

function toneOfRetry(answer) {
  if (answer.dead) return "bad";
  if (answer.held || answer.skipped || answer.elsewhere || answer.stopped_because) return "warn";
  return "good";
}

async function purge(ids) {
  if (!confirm(`Delete ${count(ids.length, "dead letter")}? This cannot be undone.`)) return null;
  const { purged } = await call("v1/dead-letters/purge", { ids });
  return { tone: "good", text: `Deleted ${count(purged, "dead letter")}.` };
}

/** Runs `action` on each press, one at a time, and shows the result that it returns. */
function onPress(button, action) {
  button.addEventListener("click", async () => {
    // A button that was really disabled would lose the focus.
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    const result = await action().catch((error) => ({ tone: "bad", text: error.message }));
    button.ariaDisabled = null;
    if (!result) return;
    const shown = byId("tended");
    shown.hidden = false;
    shown.textContent = result.text;
    shown.dataset.tone = result.tone;
    await showReasons().catch(showFailure);
  });
}

onPress(byId("retry-all"), () => retry({ all: true }));

// The preview

/** A long can have more digits than a JavaScript number, so numbers are shown as they were sent. */
function keepDigits(_, value, context) {
  return typeof value === "number" && context && JSON.rawJSON
    ? JSON.rawJSON(context.source)
    : value;
}

function drawPreview(text) {
  const answer = JSON.parse(text);
  const dead = answer.records.filter((record) => record.outcome === "dead");
  const skipped = answer.skipped - answer.valid;
  const nodes = dead.slice(0, MOST_PROBLEMS).map((record) => notice("bad", record.reason));
  if (answer.read !== 1) {
    const parts = `${number(answer.valid)} valid, ${number(answer.dead)} invalid, ${number(skipped)} skipped`;
    nodes.unshift(element("p", "quiet", `${count(answer.read, "record")}: ${parts}`));
  } else if (skipped) {
    nodes.push(notice("warn", `Skipped: ${answer.records[0].reason}`));
  }
  for (const [index, { headers, value }] of JSON.parse(text, keepDigits).preview.entries()) {
    const { subject, version } = answer.preview[index];
    nodes.push(
      notice("good", `A message of ${subject}, version ${version}`),
      block(JSON.stringify({ headers, value }, null, 2)),
    );
  }
  return nodes;
}

byId("try").addEventListener("submit", async (event) => {
  event.preventDefault();
  const path = `v1/publish/${encodeURIComponent(byId("try-key").value)}?dry_run=true`;
  const nodes = await callForText(path, byId("record").value).then(drawPreview, (error) => [
    notice("bad", error.message),
  ]);
  byId("preview").replaceChildren(...nodes);
});

byId("record").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("try").requestSubmit();
});

// The token, and the loop

function showFailure(error) {
  main.classList.add("stale");
  document.title = "avropub · No answer";
  byId("offline").hidden = false;
  setText(
    byId("offline"),
    `Cannot get the service's status (${error.message}). ` +
      "What is shown may be old. Trying again…",
  );
}

function askForToken() {
  byId("sign-in-problem").textContent = sessionStorage.getItem(TOKEN_ITEM)
    ? "That token is not the service's."
    : "";
  sessionStorage.removeItem(TOKEN_ITEM);
  main.hidden = true;
  byId("offline").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
  return new Promise((resolve) => {
    byId("sign-in").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(TOKEN_ITEM, byId("token").value.trim());
      byId("sign-in").reset();
      resolve();
    };
  });
}

let last = null;
for (;;) {
  try {
    const status = await call("v1/status");
    main.hidden = false;
    byId("offline").hidden = true;
    byId("sign-in").hidden = true;
    main.classList.remove("stale");
    showStatus(status);
    if (last) showRates(last, status);
    last = status;
    const pause = status.dead_letters === grouped.total ? REGROUP_MS.unchanged : REGROUP_MS.changed;
    if (performance.now() - grouped.at >= pause) await showReasons();
  } catch (error) {
    if (error instanceof Unauthorized) {
      await askForToken();
      continue;
    }
    showFailure(error);
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
