// Checks that a page serves those who use a keyboard or a screen reader.

import assert from 'node:assert/strict';

import axe from 'axe-core';

import { press, typeRange } from './browser.js';

async function seriousFaults(page) {
  // Its own fetching of style sheets would count as the page's requests.
  const { violations, passes } = await page.evaluate(() => window.axe.run({ preload: false }));
  assert.ok(passes.some(({ id }) => id === 'color-contrast'));
  const serious = violations.filter(({ impact }) => ['serious', 'critical'].includes(impact));
  return serious.flatMap(({ id, nodes }) => nodes.map(({ target, failureSummary }) => `${id} ${target}: ${failureSummary}`));
}

/** What looks as if it takes a click, and is neither in the order of Tab nor holds something that is. */
function outOfReach(page) {
  return page.evaluate(() => {
    const stop = 'button, input, select, summary, [tabindex="0"]';
    const clickable = [...document.querySelectorAll('main *')].filter((it) => ['pointer', 'crosshair'].includes(getComputedStyle(it).cursor));
    // A range is also typed, and a track with no reading has only its marks.
    const isServed = (it) => it.closest(`${stop}, #ticks, #marks`) || it.closest('tr')?.querySelector(stop);
    return clickable.filter((it) => !isServed(it)).map((it) => it.outerHTML);
  });
}

/** Takes a page of several stalls through each of its looks. */
export function assertAccessible(visit, path) {
  return visit(path, async (page) => {
    await page.evaluate(axe.source);
    const check = async () => assert.deepEqual([...(await seriousFaults(page)), ...(await outOfReach(page))], []);
    await check();
    await page.selectOption('#capture', { index: 1 });
    await press(page, 'Show only the stall');
    await press(page, 'Callers');
    await press(page, 'Only the app’s own');
    await page.fill('#search', 'a');
    await typeRange(page, '1', '0');
    await check();
  });
}
