// The search of the messages that have been published.

import { Latest } from "./actions.js";
import { get } from "./api.js";
import { drawNotice, element, fill, filledIn, find, findAs, hide, onSubmit, setText } from "./dom.js";
import { drawMessage, drawRecord } from "./fields.js";
import { count, duration, facts, number, utc } from "./words.js";

/** @import { Message, Messages, Status } from "./answers.js" */

const PAGE_SIZE = 20;
/** @type {Record<string, string>} */
const TONES = { confirmed: "good", held: "warn", dead: "bad" };

const form = findAs("#history-search", HTMLFormElement);
const list = find("#messages");
const more = find("#more-messages");
const latest = new Latest();
/** @type {Record<string, string>} */
let search = {};
/** @type {Messages["next"]} */
let next = null;
/** How many messages are missing from the part of history that has been searched. */
let leftOut = 0;
/** @type {string | null} Why the newest messages are not being stored. */
let trouble = null;

/** Says what a search cannot find, so that nobody takes a missing message for an unsent one. */
function showGaps() {
  const gaps = [];
  if (trouble) gaps.push(`The newest messages cannot be stored, so they are not found: ${trouble}`);
  if (leftOut > 0) {
    gaps.push(`History lacks ${number(leftOut)} or more of the messages of this period.`);
  }
  fill(find("#history-gaps"), gaps, (text) => drawNotice({ tone: "warn", text }));
}

/** @param {Message} message */
function drawEntry(message) {
  const outcome = element("span", "badge", message.outcome);
  outcome.dataset.tone = TONES[message.outcome] ?? "plain";
  const schema = message.subject && `${message.subject}, version ${message.version}`;
  const elsewhere = message.elsewhere && `for ${message.destination}`;
  const title = element("span", "reason", facts(utc(message.time), message.key, elsewhere));
  const where = element("span", "quiet where", facts(schema, `message ${message.message_id}`));
  const details = element(
    "details",
    "",
    element("summary", "", outcome, element("span", "", title, where)),
  );
  if (message.error) details.append(element("p", "problem", message.error));
  if (message.record !== undefined) {
    details.append(drawRecord(message.record));
  } else if (message.undecoded) {
    const note = element("p", "quiet", `Its body cannot be decoded: ${message.undecoded}`);
    details.append(note, ...drawMessage({ ...message, value: undefined }));
  } else {
    details.append(...drawMessage(message));
  }
  return details;
}

/** @param {Messages} page */
function addPage(page) {
  const entries = page.messages.map(drawEntry);
  if (list.children.length === 0 && entries.length === 1) entries[0].open = true;
  list.append(...entries.map((entry) => element("li", "", entry)));
  next = page.next;

  const shown = count(list.children.length, "message");
  let note = next === null ? `${shown}, newest first.` : `The newest ${shown}. There may be more.`;
  if (list.children.length === 0 && next === null) note = "History holds no such message.";
  leftOut += page.left_out;
  showGaps();
  setText(find("#history-note"), note);
  if (next === null) hide(more, find("#history-title"));
  else more.hidden = false;
}

function fetchPage() {
  setText(find("#history-problem"), "");
  setText(find("#history-note"), "Searching…");
  latest.run(
    get("v1/messages", { ...search, limit: PAGE_SIZE, before: next }),
    addPage,
    (reason) => {
      setText(find("#history-note"), "");
      setText(find("#history-problem"), reason);
    },
  );
}

/** @param {Status} status */
export function showHistory(status) {
  const mayOperate = status.may.includes("operate");
  const { history } = status;
  setText(
    find("#history-title .quiet"),
    history ? `kept for ${duration(history.keep_seconds)}` : "",
  );
  find("#history-off").hidden = Boolean(history);
  find("#history-barred").hidden = !history || mayOperate;
  find("#history-body").hidden = !history || !mayOperate;
  trouble = history?.trouble ?? null;
  showGaps();
}

onSubmit(form, () => {
  search = filledIn(form);
  next = null;
  leftOut = 0;
  showGaps();
  list.replaceChildren();
  more.hidden = true;
  fetchPage();
});

more.addEventListener("click", fetchPage);
