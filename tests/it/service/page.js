// Drives the service's page in headless Chromium: page.js SCENARIO URL TOKEN. tools.rs sets each scenario up.

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const [scenario, url, token] = process.argv.slice(2);

const shows = (page, selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();

/** Presses Tab until the focus is on the first match of `selector`. */
async function tabTo(page, selector) {
  const target = page.locator(selector).first();
  await target.waitFor();
  for (let presses = 0; !(await target.evaluate((node) => node.matches(":focus-visible"))); presses++) {
    assert.ok(presses < 60, `the keyboard cannot reach ${selector}`);
    await page.keyboard.press("Tab");
  }
}

async function pressByKeyboard(page, selector) {
  await tabTo(page, selector);
  await page.keyboard.press("Enter");
}

const scenarios = {
  async tend(page) {
    await shows(page, "#broker", "Connected");
    await shows(page, "#circuit", "Closed");
    await shows(page, "#keys tr", /^volume_trackingcreate-aliquot-in-mlwh2$/);
    const [volumes, markup] = ["#reasons > li:has-text('field volume')", "#reasons > li:has-text('aliquotType')"];
    await shows(page, `${volumes} .count`, /^5$/);

    await pressByKeyboard(page, `${volumes} summary`);
    await shows(page, `${volumes} pre`, '"volume":-3');
    await pressByKeyboard(page, `${volumes} .more`);
    await shows(page, `${volumes} pre`, '"volume":-5');
    await pressByKeyboard(page, `${markup} summary`);
    await shows(page, `${markup} pre`, "<img src=x onerror=alert(1)>");
    await shows(page, `${markup} .problem`, "<img src=x");
    assert.equal(await page.locator("img").count(), 0);

    const backgrounds = new Set();
    for (const [colorScheme, width] of [["dark", 340], ["light", 1280]]) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 800 });
      assert.equal(await page.locator("html").evaluate((node) => node.scrollWidth), width, "it scrolls sideways");
      backgrounds.add(await page.locator("body").evaluate((node) => globalThis.getComputedStyle(node).backgroundColor));
    }
    assert.equal(backgrounds.size, 2);

    await page.locator("rate-chart polyline").waitFor({ state: "attached" });
    await pressByKeyboard(page, `${volumes} .retry`);
    await shows(page, "#tended", "4 confirmed, 1 dead again");
    await shows(page, "#broker", "4 confirmed");
    await page.waitForFunction(() => globalThis.document.querySelector("rate-chart polyline")?.getBBox().height > 0);

    page.once("dialog", (dialog) => dialog.accept());
    await pressByKeyboard(page, `${markup} .purge`);
    await shows(page, "#tended", "Deleted 1 dead letter.");
    await shows(page, "#dead .figure", /^1$/);
    await page.locator("#letters-title:focus").waitFor();
  },

  async preview(page) {
    for (const [record, expected] of [
      ['{"big": 9007199254740993}', '"big": 9007199254740993'],
      ['{"big": "<b>many</b>"}', /field big: expected .*<b>many<\/b>/],
      ["big\n1\nx\n", "2 records: 1 valid, 1 invalid, 0 skipped"],
      ['[{"big": 1}, {"big"', "body line 1"],
    ]) {
      await tabTo(page, "#record");
      await page.locator("#record").fill(record);
      await page.keyboard.press("Control+Enter");
      await shows(page, "#preview", expected);
    }
  },

  async outage(page) {
    for (const [typed, selector, expected] of [["guess", "#sign-in", "not the service's"], [token, "#broker", "Down"]]) {
      await page.locator("#token:focus").waitFor();
      assert.ok(await page.locator("main").isHidden());
      await page.keyboard.type(`${typed}\n`);
      await shows(page, selector, expected);
    }
    await shows(page, "#circuit", "Open");
    await shows(page, "#notices", "Messages are being held");
    await page.request.post(`${url}/v1/publish/volume_tracking`, {
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/x-ndjson" },
      data: require("node:fs").readFileSync(`${__dirname}/../../../examples/aliquots.jsonl`),
    });
    await page.reload();
    await shows(page, "#outbox .figure", /^3$/);
    assert.ok(!(await page.content()).includes(token));

    await page.context().setOffline(true);
    await shows(page, "#offline", "What is shown may be old");
    await page.context().setOffline(false);
    await page.locator("#offline").waitFor({ state: "hidden" });
  },
};

async function main() {
  assert.ok(process.env.CHROMIUM, "run this through scripts/test, which sets CHROMIUM");
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage();
  page.setDefaultTimeout(60000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`it fetched ${request.url()}`));
  // The browser reports every refusal this way, and some are asked for.
  page.on("console", (line) => line.text().startsWith("Failed to load resource") || faults.push(line.text()));
  try {
    await page.goto(url);
    await scenarios[scenario](page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults, await page.locator("body").innerText());
    process.exitCode = 1;
  } finally {
    await browser.close();
  }
}

main();
