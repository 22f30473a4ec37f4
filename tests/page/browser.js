// Opens pages in Chromium and in Firefox, and reads and works them as a person would.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { after, before, describe } from 'node:test';
import { pathToFileURL } from 'node:url';

import playwright from 'playwright-core';

const ROW_HEIGHT = 19;

const installed = (program) => execFileSync('sh', ['-c', `command -v ${program}`], { encoding: 'utf8' }).trim();

export const LAUNCHERS = {
  Chromium: () => playwright.chromium.launch({ executablePath: installed('chromium') }),
  // Only WebDriver BiDi drives a Firefox that is not Playwright's own build. It cannot set a page's theme.
  Firefox: (colorScheme) =>
    playwright._bidiFirefox.launch({
      channel: 'moz-firefox',
      executablePath: installed('firefox-esr'),
      firefoxUserPrefs: { 'layout.css.prefers-color-scheme.content-override': colorScheme === 'dark' ? 0 : 1 },
    }),
};

/** Defines the tests once for each browser. They get a `visit` that needs no browser. */
export function inEachBrowser(title, define, colorScheme = 'light') {
  for (const [name, launch] of Object.entries(LAUNCHERS)) {
    describe(`${title}, in ${name}`, () => {
      let browser;
      before(async () => (browser = await launch(colorScheme)));
      after(() => browser?.close());
      define((path, check, options) => visit(browser, path, check, { colorScheme, ...options }));
    });
  }
}

/** Runs `check` on the page, which must also log nothing, throw nothing and request nothing. */
export async function visit(browser, path, check, { fragment = '', isWhole = true, ...options } = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 1000 }, offline: true, ...options });
  page.setDefaultTimeout(60_000);
  const address = pathToFileURL(path).href;
  const faults = [];
  page.on('console', (message) => faults.push(message.text()));
  page.on('pageerror', (error) => faults.push(error.stack));
  page.on('request', (request) => request.url().startsWith(address) || faults.push(request.url()));
  try {
    await page.goto(address + fragment);
    if (isWhole) await page.waitForFunction(() => !document.getElementById('loading')?.textContent.startsWith('Opening'));
    assert.deepEqual(faults, []);
    await check(page);
    assert.deepEqual(faults, []);
  } finally {
    await page.close();
  }
}

/** Presses Back, or with 1, Forward. */
export function go(page, steps = -1) {
  return page.evaluate(
    (steps) =>
      new Promise((done) => {
        addEventListener('popstate', () => done(), { once: true });
        history.go(steps);
      }),
    steps,
  );
}

export function press(page, name) {
  return page.getByRole('button', { name, exact: true }).click();
}

/** Types a range's ends, as one would: the first, then the second, then Enter. */
export async function typeRange(page, from, to) {
  await page.press('#from', 'Control+a');
  await page.keyboard.type(from);
  await page.keyboard.press('Tab');
  await page.keyboard.type(to);
  await page.keyboard.press('Enter');
}

export function chipsOf(page) {
  return page.locator('#filters .chip').allTextContents();
}

export async function selectedMillis(page) {
  const [, amount, unit] = (await page.textContent('#selected')).match(/· (\S+) (\S?s)$/);
  return number(amount) * { s: 1000, ms: 1, µs: 0.001 }[unit];
}

/** Whether a click at the middle of the element would reach it, with no scrolling. */
export function isInSight(locator) {
  return locator.evaluate((target) => {
    const { x, y, width, height } = target.getBoundingClientRect();
    return target.contains(document.elementFromPoint(x + width / 2, y + height / 2));
  });
}

export function assertNear(actual, expected, tolerance) {
  assert.ok(Math.abs(actual - expected) <= tolerance, `${actual} is not within ${tolerance} of ${expected}`);
}

/** The first number in a text. */
export function number(text) {
  return parseFloat(text.replaceAll(',', '').match(/[\d.]+/)[0]);
}

/** Each row's texts, by their columns' titles. */
export function rowsOf(page, selector) {
  return page.locator(selector).evaluate((parent) => {
    const titles = [...parent.querySelectorAll('th')].map((cell) => cell.textContent || 'Text');
    const rows = [...parent.querySelectorAll('tbody tr:not(.break)')];
    return rows.map((row) => Object.fromEntries(titles.map((title, i) => [title, row.cells[i].textContent])));
  });
}

export async function selectedSamples(page) {
  return number(await page.textContent('#selected'));
}

/** The selected range's ends, as the seconds that its fields show. */
export function rangeOf(page) {
  return Promise.all([page.inputValue('#from'), page.inputValue('#to')]);
}

/** Drags between two fractions of the timeline's width. */
export async function drag(page, from, to) {
  await page.locator('#ticks').scrollIntoViewIfNeeded();
  const { x, y, width } = await page.locator('#lanes .track').first().boundingBox();
  await page.mouse.move(x + from * width, y + 5);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 5);
  await page.mouse.up();
}

/** Points at a row of the flame graph, a fraction of the way across. Gives the box there, if any. */
export async function boxAt(page, depth, fraction) {
  const canvas = page.locator('#flame-canvas');
  const position = { x: fraction * (await canvas.boundingBox()).width, y: (depth + 0.5) * ROW_HEIGHT };
  await canvas.hover({ position });
  const [share, name] = await page.locator('#tooltip > *').allTextContents();
  return name ? { name, percent: number(share), position } : null;
}

export async function clickBox(page, { position }) {
  await page.locator('#flame-canvas').click({ position });
}

/** The share of a canvas's columns in which one row of pixels has the colour of a style variable. */
export function paintedShare(canvas, y, variable) {
  return canvas.evaluate(
    (source, [y, variable]) => {
      const copy = new OffscreenCanvas(source.width + 1, 1).getContext('2d');
      copy.drawImage(source, 1, -Math.floor(y));
      copy.fillStyle = getComputedStyle(source).getPropertyValue(variable);
      copy.fillRect(0, 0, 1, 1);
      const [wanted, ...pixels] = new Uint32Array(copy.getImageData(0, 0, source.width + 1, 1).data.buffer);
      return pixels.filter((pixel) => pixel === wanted).length / pixels.length;
    },
    [y, variable],
  );
}

/** Looks down the flame graph, a fraction of the way across. */
export async function findBox(page, name, fraction) {
  for (let depth = 0; depth < 8; depth++) {
    const box = await boxAt(page, depth, fraction);
    if (box?.name === name) return { ...box, depth };
  }
  return assert.fail(`no ${name} at ${fraction}`);
}
