// The page for an app with deep stacks and Java's long names.

import assert from 'node:assert/strict';
import { it } from 'node:test';

import { assertNear, chipsOf, inEachBrowser, isInSight, number, paintedShare, press, rowsOf } from './browser.js';
import { recordStall, writePage } from './captures.js';

const path = writePage(await recordStall({ workload: 'tests/page/deep.c', kind: 'deep', tag: 'scroll' }));
const RANK = 'com.example.newsreader.feature.feed.ranking.Ranker.rank';
const BIND = 'com.example.newsreader.feature.feed.widgets.CardAdapter.bind';

/** The parts of a name that show whole. */
function legible(name) {
  return name.evaluate((holder) => {
    const { left, right } = holder.getBoundingClientRect();
    const leaves = [...holder.querySelectorAll('span:not(:has(span))')];
    const isWhole = (leaf) => {
      const box = leaf.getBoundingClientRect();
      return leaf.scrollWidth <= leaf.clientWidth && box.left >= left && box.right <= right + 0.5;
    };
    return leaves.filter(isWhole).map((leaf) => leaf.textContent).join('');
  });
}

inEachBrowser('the page of a deep Java app', (visit) => {
  it('brings a match into view', () =>
    visit(
      path,
      async (page) => {
        await page.keyboard.press('/');
        await page.keyboard.type('Ranker');
        const canvas = page.locator('#flame-canvas');
        const { y, height } = await canvas.boundingBox();
        const matched = [];
        for (let row = 5; row < height; row += 19) if ((await paintedShare(canvas, row, '--match')) > 0.02) matched.push(y + row);
        assert.equal(matched.length, 1);
        assert.equal(await page.evaluate((at) => document.elementFromPoint(300, at)?.id, matched[0]), 'flame-canvas');
        assert.ok(await isInSight(page.locator('#search')));
        await page.keyboard.press('Enter');
        assert.deepEqual(await chipsOf(page), [`Zoom${RANK}`, 'SearchRanker']);
      },
      { viewport: { width: 1280, height: 700 } },
    ));

  it('keeps the class and the method in a narrow window', () =>
    visit(
      path,
      async (page) => {
        await page.fill('#search', 'CardAdapter');
        await page.click('#functions tbody tr');
        await press(page, 'Callers');
        for (const place of ['#functions td.name button', '#code-name', '#filters .chip:first-child > span']) {
          assert.equal(await legible(page.locator(place)), 'CardAdapter.bind', place);
        }
      },
      { viewport: { width: 360, height: 740 } },
    ));

  it('lists only the app’s own methods, with the library code that they call', () =>
    visit(path, async (page) => {
      await press(page, 'Show only the stall');
      assert.equal((await rowsOf(page, '#functions'))[0].Function, 'android.view.View.measure');
      await press(page, 'Only the app’s own');
      const rows = await rowsOf(page, '#functions');
      assert.deepEqual(rows.filter((row) => /^(java|android)\./.test(row.Function) || row.Image !== 'deep'), []);
      const methods = rows.filter((row) => row.Function.startsWith('com.'));
      assert.deepEqual(methods.map((row) => row.Function), [RANK, BIND]);
      assertNear(number(methods[0]['With libs']), 30, 8);
    }));

  it('opens a shortened call path', () =>
    visit(path, async (page) => {
      const steps = () => page.locator('#summary .step').allTextContents();
      assert.equal((await steps())[0], '…');
      await page.press('#summary .step >> nth=0', 'Enter');
      assert.ok((await steps()).includes('main') && !(await steps()).includes('…'));
      assert.equal(await page.textContent(':focus'), (await steps())[0]);
    }));
});
