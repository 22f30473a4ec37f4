// Opens pages in Chromium, and reads and works them as a person would.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { pathToFileURL } from 'node:url';

import { chromium } from 'playwright-core';

const ROW_HEIGHT = 19;

export function launch() {
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  return chromium.launch({ executablePath });
}

/** Runs `check` on the page, which must also log nothing, throw nothing and request nothing. */
export async function visit(browser, path, check, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 1000 }, offline: true, ...options });
  page.setDefaultTimeout(60_000);
  const address = pathToFileURL(path).href;
  const faults = [];
  page.on('console', (message) => faults.push(message.text()));
  page.on('pageerror', (error) => faults.push(error.stack));
  page.on('request', (request) => request.url() === address || faults.push(request.url()));
  try {
    await page.goto(address);
    await Promise.race([page.locator('#loading').waitFor({ state: 'detached' }), page.getByText('cannot be shown').waitFor()]);
    assert.deepEqual(faults, []);
    await check(page);
    assert.deepEqual(faults, []);
  } finally {
    await page.close();
  }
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
