// What the scenarios do to a page, and how they ask the Rust test to change the world behind it.

const assert = require("node:assert/strict");
const readline = require("node:readline");

const replies = readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/** Has the Rust test take a step, and gives its reply. */
async function ask(step) {
  console.log(step);
  return (await replies.next()).value;
}

function shows(page, selector, text) {
  return page.locator(selector).filter({ hasText: text, visible: true }).first().waitFor();
}

async function neverSays(page, text) {
  assert.doesNotMatch(await page.locator("body").innerText(), text);
}

function isFocused(locator) {
  return locator.evaluate((node) => node === node.ownerDocument.activeElement);
}

/** Presses Tab until the focus is on the first match of `selector`. */
async function tabTo(page, selector) {
  const target = page.locator(selector).first();
  await target.waitFor();
  for (let presses = 0; !(await isFocused(target)); presses++) {
    assert.ok(presses < 100, `the keyboard cannot reach ${selector}`);
    await page.keyboard.press("Tab");
  }
}

async function press(page, selector) {
  await tabTo(page, selector);
  await page.keyboard.press("Enter");
}

async function type(page, selector, text) {
  await tabTo(page, selector);
  await page.locator(selector).first().fill(text);
}

async function signIn(page, token) {
  await page.locator("#token:focus").waitFor();
  await page.keyboard.type(`${token}\n`);
}

async function publish(page, body, token) {
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const url = `${page.url().replace(/\/$/, "")}/v1/publish/volume_tracking`;
  return (await page.request.post(url, { headers, data: Buffer.from(body) })).status();
}

/**
 * Checks that nothing sticks out sideways, on a desk and on a phone. With AVROPUB_SCREENSHOTS, it
 * saves pictures of both in that folder, light and dark.
 */
async function look(page, name) {
  const viewport = page.viewportSize();
  const folder = process.env.AVROPUB_SCREENSHOTS;
  for (const width of [1280, 390]) {
    await page.setViewportSize({ ...viewport, width });
    const needed = await page.locator("html").evaluate((node) => node.scrollWidth);
    assert.equal(needed, width, `${name} scrolls sideways`);
    for (const colorScheme of folder ? ["dark", "light"] : []) {
      await page.emulateMedia({ colorScheme });
      const path = `${folder}/${name}-${width}-${colorScheme}.png`;
      await page.screenshot({ path, fullPage: true });
    }
  }
  await page.setViewportSize(viewport);
}

module.exports = { ask, shows, neverSays, isFocused, tabTo, press, type, signIn, publish, look };
