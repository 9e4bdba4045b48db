// What the page says in each kind of trouble.

const assert = require("node:assert/strict");
const { ask, shows, neverSays, press, signIn, publish, look } = require("./steps.js");

const RED = "#notices [data-tone=bad]";
const ALL_IS_WELL = /Messages are sent at once/;

async function findsAMissingExchangeWhileIdle(page) {
  await shows(page, RED, /Messages of volume_tracking cannot be sent.*exchange/);
  await neverSays(page, ALL_IS_WELL);
  await look(page, "no-exchange");
  await ask("declare the exchange");
  await shows(page, "#circuit", "Messages are sent at once");
  await page.locator("#notices").waitFor({ state: "hidden" });
}

async function closesTheCircuitWhileIdle(page) {
  await ask("stop the broker");
  await shows(page, "#circuit", /Open|Half open/);
  await ask("start the broker");
  await shows(page, "#circuit", "ClosedMessages are sent at once");
}

async function tellsOfAnOutageThatBeganEarlier(page) {
  const url = page.url();
  await page.goto("about:blank");
  await ask("stop the broker, and hold three messages");
  await page.goto(url);
  await shows(page, "#broker", /DownSince \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC, \d+ \w+ ago/);
  await shows(page, "#outbox", /3The oldest has waited \d+ (second|minute)/);
  await shows(page, "#notices", "Messages are being held");
  await shows(page, ".legend [data-series=held]", "Held 3");
  assert.equal(await page.locator("#chart polyline[data-series=held]").count(), 1);
  await neverSays(page, ALL_IS_WELL);
  await look(page, "outage");
}

async function saysThatAFullOutboxRefuses(page) {
  const large = await ask("a large record");
  assert.deepEqual([await publish(page, large), await publish(page, large)], [202, 503]);
  await shows(page, RED, /are refused, and callers get 503.*is full/);
  await shows(page, "#outbox[data-tone=bad]", "It takes no more");
  await shows(page, "#totals", "1 call refused and 0 records skipped");
  await neverSays(page, /being held|are held|is held/);
  await look(page, "full");
}

async function chartsHeldMessagesThatDie(page) {
  await ask("start the broker");
  await shows(page, ".legend [data-series=dead]", "Dead 4");
  assert.ok((await page.locator("#chart polyline[data-series=dead]").count()) > 0);
  await press(page, "#reasons summary");
  await shows(page, ".letters .fields > div", /^sampleNamesample 1$/);
  assert.ok(await page.locator(".letters .edit").first().isHidden());
  await look(page, "died");
}

/** Waits until the chart's last gap ends at its right edge, or until it does not. */
function waitForGapAtTheEnd(page, isWanted) {
  return page.waitForFunction((isWanted) => {
    const end = (selector) => {
      const box = [...globalThis.document.querySelectorAll(selector)].at(-1)?.getBBox();
      return box ? box.x + box.width : 0;
    };
    return Math.abs(end("#chart .gap") - end("#chart line")) < 1 === isWanted;
  }, isWanted);
}

async function leavesAGapWhileOffline(page) {
  await waitForGapAtTheEnd(page, false);
  await page.context().setOffline(true);
  await shows(page, "#silence", /not answering.*What is shown is \d+ seconds? old/);
  await waitForGapAtTheEnd(page, true);
  await neverSays(page, /Failed to fetch/);
  await look(page, "offline");
  await page.context().setOffline(false);
  await page.locator("#silence").waitFor({ state: "hidden" });
  await shows(page, ".legend [data-series=confirmed]", /Confirmed 0$/);
}

async function saysSoonThatTheServiceHangs(page) {
  const gaps = await page.locator("#chart .gap").count();
  // The page's own clock is what is measured, so that a busy machine cannot fail this.
  await page.clock.install();
  await page.reload();
  await shows(page, "#broker", "Connected");
  await page.clock.pauseAt(await page.evaluate(() => Date.now() + 60000));
  await ask("freeze the service");
  await page.clock.runFor(3000);
  await shows(page, "#silence", /not answering.*What is shown is .* old, from .* UTC/);
  await page.clock.resume();
  await neverSays(page, /timed out/);
  await ask("thaw the service after a while");
  await page.locator("#silence").waitFor({ state: "hidden" });
  await page.locator("#chart .gap").nth(gaps).waitFor();
  await look(page, "frozen");

  await ask("stop the service");
  await shows(page, "#silence", "The service is not answering");
}

module.exports = {
  async broker(page) {
    await findsAMissingExchangeWhileIdle(page);
    await closesTheCircuitWhileIdle(page);
    await tellsOfAnOutageThatBeganEarlier(page);
    await saysThatAFullOutboxRefuses(page);
    await chartsHeldMessagesThatDie(page);
    await leavesAGapWhileOffline(page);
    await saysSoonThatTheServiceHangs(page);
  },

  async backlog(page) {
    await shows(page, "#relay", /3The oldest row of avropub_outbox has waited \d+ (second|minute)/);
    await shows(page, "#broker", "Down");
    await neverSays(page, ALL_IS_WELL);
    await look(page, "relay");
    await ask("start the broker");
    await shows(page, "#relay", "0No row is in avropub_outbox");
    await ask("stop the database");
    await shows(page, "#relay[data-tone=bad]", "Unknownavropub_outbox cannot be read");
    await shows(page, RED, "The rows of avropub_outbox are not being read");
  },

  async tokens(page) {
    await signIn(page, "guess");
    await shows(page, "#sign-in", "not the service's");
    assert.ok(await page.locator("main").isHidden());

    const reader = await ask("the token that may read");
    await signIn(page, reader);
    await shows(page, "#broker", "Down");
    await shows(page, "#circuit", "Open");
    await shows(page, "#letters-barred", "only a token that may operate");
    assert.equal(await page.locator("main button:visible").count(), 0);
    await look(page, "reader");

    const token = await ask("the token that may do all");
    assert.equal(await publish(page, await ask("three records"), token), 202);
    await page.reload();
    await shows(page, "#outbox .figure", /^3$/);
    assert.ok(!(await page.content()).includes(reader));
    await press(page, "#sign-out");
    await signIn(page, token);
    await shows(page, "#letters-note", "There are none");
  },
};
