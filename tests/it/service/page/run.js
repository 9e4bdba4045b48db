// Drives the service's page in headless Chromium: run.js SCENARIO URL. mod.rs sets each scenario up.

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const scenarios = {
  ...require("./letters.js"),
  ...require("./states.js"),
  ...require("./forms.js"),
};
const [scenario, url] = process.argv.slice(2);

async function main() {
  assert.ok(process.env.CHROMIUM, "run this through scripts/test, which sets CHROMIUM");
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-gpu", "--disable-quic"],
  });
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  page.setDefaultTimeout(60000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => {
    if (
      new URL(request.url()).origin !== new URL(page.url()).origin &&
      !request.isNavigationRequest()
    ) {
      faults.push(`it fetched ${request.url()}`);
    }
  });
  page.on("console", (line) => {
    // The browser reports every refusal this way, and some are asked for.
    if (!line.text().startsWith("Failed to load resource")) faults.push(line.text());
  });
  try {
    await page.goto(url);
    await scenarios[scenario](page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults, await page.locator("body").innerText());
    process.exitCode = 1;
  } finally {
    await browser.close();
    process.stdin.destroy();
  }
}

main();
