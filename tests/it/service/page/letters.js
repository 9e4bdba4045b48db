// Finding, retrying, correcting and deleting dead letters, all by keyboard.

const assert = require("node:assert/strict");
const { ask, shows, isFocused, tabTo, press, type, publish, look } = require("./steps.js");

const group = (text) => `#reasons > li:has(.reason:has-text('${text}'))`;
const NEGATIVE = group("at least 0");
const NO_NUMBER = group("lots");
const WRONG_TYPE = group("spare");
const MONTH_FIRST = group("month first");

async function search(page, text) {
  await type(page, "#letters-search [name=search]", text);
  await page.keyboard.press("Enter");
}

async function countsEachCause(page) {
  for (const large of [NEGATIVE, NO_NUMBER, WRONG_TYPE])
    await shows(page, `${large} .count`, /^10,000$/);
  await shows(page, `${MONTH_FIRST} .count`, /^60$/);
  assert.equal(await page.locator("#reasons > li").count(), 6);
  await shows(page, "#letters-note", "30,062 dead letters");
  await look(page, "groups");
}

async function keepsTheFocusWhileALetterArrives(page) {
  await press(page, `${WRONG_TYPE} summary`);
  await shows(page, `${WRONG_TYPE} .more`, "The oldest 3 of 10,000");
  await press(page, `${WRONG_TYPE} .edit`);
  const input = page.locator(`${WRONG_TYPE} textarea[aria-label=sample_name]`);
  await tabTo(page, `${WRONG_TYPE} textarea[aria-label=sample_name]`);
  await input.fill("half typed");
  assert.equal(await publish(page, await ask("a record of the wrong type")), 422);
  await shows(page, `${WRONG_TYPE} .more`, "The oldest 3 of 10,001");
  assert.ok(await isFocused(input));
  assert.equal(await input.inputValue(), "half typed");
  await press(page, `${WRONG_TYPE} .cancel`);
  assert.ok(await isFocused(page.locator(`${WRONG_TYPE} .edit`).first()));
}

async function actsOnWholeGroupsAt390Pixels(page) {
  await page.setViewportSize({ width: 390, height: 800 });
  await press(page, `${MONTH_FIRST} .retry-group`);
  await shows(page, `${MONTH_FIRST} > .result`, "Retried: 60 dead again.");
  const button = await page.locator(`${MONTH_FIRST} .retry-group`).boundingBox();
  const result = await page.locator(`${MONTH_FIRST} > .result`).boundingBox();
  assert.ok(Math.abs(result.y - button.y) < 60, "the result is not beside its button");
  await look(page, "narrow");

  await press(page, `${NEGATIVE} .retry-group`);
  await shows(page, `${NEGATIVE} > .result`, "Retried: 10,000 confirmed.");
  await shows(page, `${NEGATIVE} > .gone`, "None is left");
  await shows(page, "#broker", "10,000 confirmed");

  page.once("dialog", (dialog) => dialog.accept());
  await press(page, `${NO_NUMBER} .purge-group`);
  await shows(page, `${NO_NUMBER} > .result`, "Deleted 10,000 dead letters.");
  await press(page, `${NO_NUMBER} > .gone button`);
  await page.locator("#letters-title:focus").waitFor();
  await shows(page, "#dead .figure", /^10,063$/);
  await page.setViewportSize({ width: 1280, height: 900 });
}

async function correctsOneLetter(page) {
  await search(page, "<IMG SRC");
  await shows(page, "#letters-note", "1 dead letter fits this search");
  await shows(page, ".letters .fields > div", /^sample_name<img src=x onerror=alert\(1\)>$/);
  await shows(page, ".letters .fields > div", /^lims_id9007199254740993$/);
  assert.equal(await page.locator(".letters .problem").count(), 2);
  assert.equal(await page.locator("img").count(), 0);
  await look(page, "letter");

  await press(page, ".letters .edit");
  await type(page, "textarea[aria-label=source_type]", "pool");
  await press(page, ".editor .send");
  await shows(page, ".letters .result", "1 dead again");

  // With its first fault mended, it is in another group, and stays open with its new reason.
  await shows(page, ".letters .gone", "counted elsewhere");
  await shows(page, ".letters .facts", "retried 1 time");
  await shows(page, ".letters .problems", /^field insertSize/);
  await type(page, "textarea[aria-label=insert_size]", "77777");
  await page.keyboard.press("Control+Enter");
  await shows(page, ".editor .preview .fields > div", /^insertSize77777$/);
  await look(page, "editor");
  await type(page, "textarea[aria-label=insert_size]", "88888");
  assert.equal(await page.locator(".editor .preview").innerText(), "");
  await press(page, ".editor .switch");
  assert.match(await page.locator(".editor textarea").inputValue(), /"lims_id": 9007199254740993/);
  await press(page, ".editor .send");
  await shows(page, ".letters .result", "Retried: 1 confirmed.");
  await shows(page, ".letters .gone", "has been sent or deleted");
}

async function deletesOneLetter(page) {
  await search(page, "cut short");
  await shows(page, ".letters pre", '{"cut short');
  page.once("dialog", (dialog) => dialog.accept());
  await press(page, ".letters .purge");
  await shows(page, ".letters .result", "Deleted 1 dead letter.");

  await type(page, "#letters-search [name=since]", "last week");
  await page.keyboard.press("Enter");
  await shows(page, "#letters-problem", "since: expected a date, a time or an age");
}

module.exports = {
  async letters(page) {
    await countsEachCause(page);
    await keepsTheFocusWhileALetterArrives(page);
    await actsOnWholeGroupsAt390Pixels(page);
    await correctsOneLetter(page);
    await deletesOneLetter(page);
  },
};
