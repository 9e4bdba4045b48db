// The schema keys, the preview of pasted records, and the search of history.

const assert = require("node:assert/strict");
const { ask, shows, neverSays, press, type, publish, look } = require("./steps.js");

async function followsALatestKey(page) {
  await shows(page, "#notices [data-tone=bad]", "No schema key can be used");
  await shows(page, "#notices [data-tone=bad]", "Calls for k are refused");
  await shows(page, "#circuit[data-tone=bad]", "No key can be used");
  await look(page, "no-key");
  await ask("register the version");
  await shows(page, "#keys tr", "latest (2)");
  await page.locator("#notices").waitFor({ state: "hidden" });
}

async function preview(page, text, expected) {
  await type(page, "#record", text);
  assert.equal(await page.locator("#preview").innerText(), "", "an old result is still shown");
  await page.keyboard.press("Control+Enter");
  await shows(page, "#preview", expected);
}

async function previewsRecords(page) {
  await preview(page, '{"big": 9007199254740993}', "big9007199254740993");
  await preview(page, '{"big": "<b>many</b>"}', /field big: expected .*<b>many<\/b>/);
  await preview(page, '[{"big": 1}, {"big"', "body line 1");
  const rows = (cell) => Array.from({ length: 30 }, (_, index) => cell + index).join("\n");
  await preview(page, `big\n${rows("x")}`, /30 records: 0 valid, 30 invalid.*body line 31/);
  assert.equal(await page.locator("#preview [data-tone=bad]").count(), 30);
  await preview(page, `big\n${rows("1")}`, "The first 10 of 30 messages");
  await look(page, "preview");
}

async function reloadsChangedFiles(page) {
  await ask("edit the template");
  await shows(page, "#notices", /Changed on disk, and not loaded yet: .*p\.yml/);
  await press(page, "#reload button");
  await shows(page, "#reload", "loaded again");
  await page.locator("#notices").waitFor({ state: "hidden" });
  await page.locator("#preview").waitFor({ state: "hidden" });
}

async function hasADarkScheme(page) {
  const background = () => {
    return page
      .locator("body")
      .evaluate((node) => globalThis.getComputedStyle(node).backgroundColor);
  };
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
}

async function searchHistory(page, text) {
  await type(page, "#history-search [name=search]", text);
  await page.keyboard.press("Enter");
}

async function searchesHistoryInASandbox(page) {
  await shows(page, "#notices", "This is a sandbox");
  assert.equal(await publish(page, await ask("25 records and a bad one")), 422);
  await searchHistory(page, "SAMPLE 17");
  await shows(page, "#messages .fields > div", /^sampleNamesample 17$/);
  await shows(page, "#messages .badge", "confirmed");
  await neverSays(page, /Connected|sent at once/);
  await look(page, "history");

  await searchHistory(page, "");
  await shows(page, "#history-note", "The newest 20 messages");
  await press(page, "#more-messages");
  await shows(page, "#history-note", "26 messages, newest first");
  await searchHistory(page, "at least 0");
  await shows(page, "#messages .fields > div", /^volume-26$/);
  await searchHistory(page, "no such thing");
  await shows(page, "#history-note", "no such message");
}

module.exports = {
  async gaps(page) {
    await searchHistory(page, "sample");
    await shows(page, "#history-note", "1 message, newest first");
    await shows(page, "#history-gaps", "History lacks 1 or more of the messages");
    await ask("refuse to store history, and publish");
    await shows(page, "#history-gaps", /The newest messages cannot be stored.*no room/);
    await shows(page, "#notices", /History is not being recorded.*no room/);
    await look(page, "history-gaps");
    await ask("store history again");
    await page.locator("#notices").waitFor({ state: "hidden" });
    await neverSays(page, /cannot be stored/);
  },

  async forms(page) {
    await followsALatestKey(page);
    await shows(page, "#history-off", "It is off");
    await previewsRecords(page);
    await reloadsChangedFiles(page);
    await hasADarkScheme(page);
    await page.goto(await ask("start a sandbox"));
    await searchesHistoryInASandbox(page);
  },
};
