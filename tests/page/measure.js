// Prints how long a page takes to open and to answer: node tests/page/measure.js FILE...

import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import process from 'node:process';

import { LAUNCHERS, drag, selectedSamples, visit } from './browser.js';
import { writePage } from './captures.js';

const RUNS = 5;
const path = writePage(...process.argv.slice(2).map((file) => resolve(file)));
const browser = await LAUNCHERS.Chromium();
const times = {};
for (let run = 0; run < RUNS; run++) {
  await visit(browser, path, async (page) => {
    // The page's own clock, once the next frame is drawn.
    const drawn = () =>
      page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))));
    const time = async (name, act) => {
      const began = await drawn();
      await act();
      (times[name] ??= []).push((await drawn()) - began);
    };
    (times.open ??= []).push(await drawn());
    if (run === 0) console.log(`${await selectedSamples(page)} samples, ${(statSync(path).size / 1e6).toFixed(1)} MB`);
    await time('drag', () => drag(page, 0.1, 0.9));
    await time('search', () => page.fill('#search', 'a'));
    await time('bottom-up', () => page.click('#bottom-up'));
  });
}
await browser.close();
for (const [name, all] of Object.entries(times)) {
  console.log(`${name}: ${all.sort((a, b) => a - b)[RUNS >> 1].toFixed(0)} ms, the median of ${RUNS}`);
}
