// Finding one's way: the address, Back, and choices that must outlast others.

import assert from 'node:assert/strict';
import { it } from 'node:test';

import { boxAt, chipsOf, clickBox, go, inEachBrowser, isInSight, press, rangeOf, rowsOf, typeRange } from './browser.js';
import { build, record, writePage } from './captures.js';

const split = build('examples/workload/split.c');
const path = writePage(record('split.data', '--', split, '2', '2'));
const otherPath = writePage(record('other.data', '--', split, '0.2'));

const fragmentOf = (page) => page.evaluate(() => location.hash);

async function viewOf(page) {
  return {
    chips: await chipsOf(page),
    range: await rangeOf(page),
    ticks: await page.locator('.tick').allTextContents(),
    texts: await page.locator('#selected, #flame-status, #code-name, [aria-sort], .plain[aria-pressed=true]').allTextContents(),
    functions: await rowsOf(page, '#functions'),
  };
}

async function zoomIntoBurn25(page) {
  await page.click('#bottom-up');
  await clickBox(page, await boxAt(page, 1, 0.72));
}

inEachBrowser('the view', (visit) => {
  it('is in the address, and Back undoes each step', async () => {
    const steps = [
      (page) => page.click('#bottom-up'),
      async (page) => clickBox(page, await boxAt(page, 1, 0.72)),
      async (page) => {
        await page.fill('#from', '0.5');
        await page.keyboard.press('Enter');
      },
      (page) => page.click('#zoom-in'),
      (page) => page.click('#thread-table tbody tr'),
      (page) => page.locator('#functions th button', { hasText: 'Function' }).click(),
      (page) => press(page, 'Only the app’s own'),
      (page) => page.locator('#search').pressSequentially('burn'),
    ];
    const views = [];
    let fragment;
    await visit(path, async (page) => {
      views.push(await viewOf(page));
      for (const step of steps) {
        await step(page);
        assert.notDeepEqual(await viewOf(page), views.at(-1));
        views.push(await viewOf(page));
      }
      fragment = await fragmentOf(page);
      for (const earlier of views.slice(0, -1).reverse()) {
        await go(page);
        assert.deepEqual(await viewOf(page), earlier);
      }
      await go(page, 1);
      assert.deepEqual(await viewOf(page), views[1]);
    });
    await visit(path, async (page) => assert.deepEqual(await viewOf(page), views.at(-1)), { fragment });

    const opensWhole = async (page) => {
      assert.deepEqual(await chipsOf(page), []);
      assert.ok(await page.isVisible('#foreign-address'));
    };
    await visit(otherPath, opensWhole, { fragment });

    const nonsense = `#range=2_1&thread=99&focus=-1&zoom=x.1e9&picked=1.5&orders=all.99&search=<img>&${fragment.match(/page=\w+/)}`;
    await visit(path, async (page) => assert.deepEqual(await chipsOf(page), ['Search<img>']), { fragment: nonsense });
  });

  it('takes a typed range as it was typed', () =>
    visit(path, async (page) => {
      for (const [from, to] of [['0.1', '0.2'], ['0.3', '0.4'], ['0.1', '0.2']]) {
        await typeRange(page, from, to);
        assert.deepEqual(await chipsOf(page), [`Time100 ms from ${from}00 s`]);
      }
      await typeRange(page, '0.6', '0.5');
      assert.match(await page.textContent('#range-fault'), /end must be after the start/);
      assert.deepEqual(await rangeOf(page), ['0.6', '0.5']);
    }));

  it('keeps its zoom under another range, even past one that lacks the function', () =>
    visit(path, async (page) => {
      await zoomIntoBurn25(page);
      await typeRange(page, '0', '0.00001');
      assert.match(await page.innerText('#flame-section'), /No samples pass|has no samples here/);
      await typeRange(page, '0.5', '1');
      for (const fraction of [0.02, 0.98]) assert.equal((await boxAt(page, 1, fraction)).name, 'burn_25');
    }));

  it('has a way back from a function’s callers, in sight', () =>
    visit(
      path,
      async (page) => {
        await typeRange(page, '0.5', '1');
        await page.click('#thread-table tbody tr');
        await press(page, 'Callers');
        assert.ok(await isInSight(page.locator('#flame-back')));
        assert.ok(await isInSight(page.locator('#filters .chip', { hasText: 'Callers of' })));
        await page.click('#flame-back');
        assert.equal((await boxAt(page, 0, 0.5)).name, 'all');
        assert.equal(await page.getAttribute('#top-down', 'aria-pressed'), 'true');
      },
      { viewport: { width: 700, height: 600 } },
    ));
});
