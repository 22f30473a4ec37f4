// Takes the README's picture, as root: node tests/page/picture.js docs/images/page.png

import process from 'node:process';

import { LAUNCHERS, visit } from './browser.js';
import { recordStall, writePage } from './captures.js';

const stall = { workload: 'examples/workload/chained.c', kind: 'lock_call', tag: 'scroll', markers: ['Open the feed', 'Scroll'] };
const path = writePage(await recordStall({ ...stall, calmMs: 3000 }));
const browser = await LAUNCHERS.Chromium();
const take = async (page) => {
  await page.locator('.chain > li > p > button').last().click();
  const { y, height } = await page.locator('#flame-section').boundingBox();
  await page.screenshot({ path: process.argv[2], fullPage: true, clip: { x: 0, y: 0, width: 1280, height: y + Math.min(height + 10, 260) } });
};
await visit(browser, path, take);
await browser.close();
