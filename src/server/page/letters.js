// The card of dead letters: its search, and a row for each cause.

import { Latest, onPress } from "./actions.js";
import { get } from "./api.js";
import { retry, store } from "./changes.js";
import { filledIn, find, findAs, hide, onSubmit, setText } from "./dom.js";
import { GroupRow } from "./group.js";
import { Rows } from "./rows.js";
import { count, number } from "./words.js";

/** @import { Reason, Reasons, Status } from "./answers.js" */

const GROUPS_AT_A_TIME = 50;
/** A search that finds no more than this shows its letters at once. */
const FEW_LETTERS = 3;
/** Grouping reads every letter, so it is done seldom, and sooner if the count has changed. */
const PAUSE_MS = { changed: 1000, unchanged: 15000 };
/** However long grouping takes, the pause after it is at least this many times as long. */
const PAUSE_FACTOR = 5;

const form = findAs("#letters-search", HTMLFormElement);
const latest = new Latest();
/** @type {Record<string, string>} */
let search = {};
/** @type {Reasons} */
let found = { reasons: [], total: 0 };
let groupsWanted = GROUPS_AT_A_TIME;
let lastGrouping = { endedAt: -Infinity, tookMs: 0 };
/** The count of dead letters, and of deaths, in the status that led to the last grouping. */
let countsSeen = "";

/** @type {Rows<Reason>} */
const groups = new Rows(find("#reasons"), (reason) => reason.group, makeGroup);

function isSearching() {
  return Object.keys(search).length > 0;
}

/** @param {Reason} reason */
function makeGroup(reason) {
  const group = new GroupRow(reason, search);
  if (isSearching() && found.total <= FEW_LETTERS) group.open();
  return group;
}

function summary() {
  const { reasons, total } = found;
  if (total === 0 && isSearching()) return "No dead letter fits this search.";
  if (total === 0) return "There are none. A record that cannot be published is kept here.";
  let text = count(total, "dead letter");
  if (isSearching()) text += total === 1 ? " fits this search" : " fit this search";
  if (reasons.length <= groupsWanted) return `${text}.`;
  return `${text}. These are the ${number(groupsWanted)} largest of ${count(reasons.length, "group")}.`;
}

/** @param {Reasons} answer */
function show(answer) {
  found = answer;
  groups.show(found.reasons.slice(0, groupsWanted));
  setText(find("#letters-problem"), "");
  setText(find("#letters-note"), summary());
  setText(find("#retry-all"), isSearching() ? "Retry those found" : "Retry all");
  if (found.total === 0) hide(find("#retry-all"), find("#letters-title"));
  else find("#retry-all").hidden = false;
  if (found.reasons.length <= groupsWanted) hide(find("#more-groups"), find("#letters-title"));
  else find("#more-groups").hidden = false;
}

async function regroup() {
  const startedAt = performance.now();
  lastGrouping = { endedAt: Infinity, tookMs: 0 };
  await latest.run(get("v1/dead-letters/reasons", search), show, (reason) => {
    setText(find("#letters-problem"), `The dead letters cannot be listed: ${reason}`);
    countsSeen = "";
  });
  lastGrouping = { endedAt: performance.now(), tookMs: performance.now() - startedAt };
}

/** @param {Status} status */
export function showLetters(status) {
  const mayOperate = status.may.includes("operate");
  find("#letters-body").hidden = !mayOperate;
  find("#letters-barred").hidden = mayOperate;
  if (!mayOperate) return;

  const counts = `${status.dead_letters} ${status.totals.dead}`;
  const usual = counts === countsSeen ? PAUSE_MS.unchanged : PAUSE_MS.changed;
  const pause = Math.max(usual, lastGrouping.tookMs * PAUSE_FACTOR);
  if (performance.now() - lastGrouping.endedAt < pause) return;
  countsSeen = counts;
  regroup();
}

onSubmit(form, () => {
  search = filledIn(form);
  groupsWanted = GROUPS_AT_A_TIME;
  groups.clear();
  find("#retry-all").hidden = true;
  find("#retry-all-result").replaceChildren();
  setText(find("#letters-note"), "");
  regroup();
});

onPress(find("#retry-all"), find("#retry-all-result"), () => {
  const through = found.reasons.reduce((last, reason) => Math.max(last, reason.last_id), 0);
  return retry(JSON.stringify({ ...search, through }));
});

find("#more-groups").addEventListener("click", () => {
  groupsWanted += GROUPS_AT_A_TIME;
  show(found);
});

store.addEventListener("change", regroup);
