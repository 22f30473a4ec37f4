// The page for automatic captures of an app that stalls.

import assert from 'node:assert/strict';
import { after, before, describe, it } from 'node:test';

import { assertNear, launch, number, paintedShare, rangeOf, rowsOf, selectedSamples, visit } from './browser.js';
import { profiler, recordStall, report, writePage } from './captures.js';

const TAG = '</script><img src=x>\n\x1b[2J';
const MARKERS = ['<img src=y>', 'a;b\nc'];

describe('the page of a stall', () => {
  let browser, busy, asleep;
  before(async () => {
    busy = await recordStall({ kind: 'compute', tag: TAG, markers: MARKERS });
    asleep = await recordStall({ kind: 'sleep', tag: 'scroll' });
    browser = await launch();
  });
  after(() => browser?.close());
  const explained = (capture) => JSON.parse(profiler('explain', '--json', capture)).captures[0];
  const showStall = (page) => page.getByRole('button', { name: 'Show only the stall' }).click();
  const selectedMillis = async (page) => {
    const [, amount, unit] = (await page.textContent('#selected')).match(/· (\S+) (m?s)$/);
    return Number(amount) * (unit === 's' ? 1000 : 1);
  };

  it('leads with the explanation, and narrows to the stall', () =>
    visit(browser, writePage(busy), async (page) => {
      const { verdict, stall_ms, in_stall_ms } = explained(busy);
      assert.equal(await page.textContent('#summary h2'), `${verdict}.`);
      assertNear(number(await page.textContent('#stall-length')), stall_ms, 1);
      await showStall(page);
      assert.deepEqual(await page.locator('#range').boundingBox(), await page.locator('#stall').boundingBox());
      assertNear(await selectedMillis(page), in_stall_ms.running + in_stall_ms.asleep + in_stall_ms.runnable, 6);
      await page.selectOption('#event', { index: 0 });
      assert.equal((await rowsOf(page, '#functions'))[0].Function, 'decode_bitmap');
    }));

  it('leads with a chain of waits, and shows a link’s stacks in one click', async (test) => {
    const capture = await recordStall({ workload: 'chained', kind: 'lock_call', tag: 'scroll' });
    if (explained(capture).caveats.join().includes('tracepoints')) {
      return test.skip('it needs root, and the scheduler’s tracepoints');
    }
    return visit(browser, writePage(capture), async (page) => {
      const links = page.locator('#summary .chain > li > p > button');
      assert.deepEqual(await links.allTextContents(), ['chained', 'indexer of chained', 'server']);
      await links.last().click();
      assertNear(await selectedMillis(page), 385, 60);
      assert.match(await page.textContent('#filters'), /server/);
    });
  });

  it('keeps the explanation of the whole capture under a filter', () =>
    visit(browser, writePage(busy, '--during-stall'), async (page) => {
      assert.equal(await page.textContent('#summary h2'), `${explained(busy).verdict}.`);
      assert.match(await page.textContent('#omissions'), /filters left \d+ samples out/);
    }));

  it('shows a sleep, and counts only the part of it that is in range', () =>
    visit(browser, writePage(asleep), async (page) => {
      await showStall(page);
      const [from] = (await rangeOf(page)).map(Number);
      const [start, end] = [from + 0.1, from + 0.2].map((time) => time.toFixed(3));
      await page.fill('#from', start);
      await page.fill('#to', end);
      await page.keyboard.press('Enter');
      assertNear(await selectedMillis(page), 100, 2);
      await page.selectOption('#event', 'asleep');
      const { weight } = report(asleep, '--event', 'asleep', '--from', start, '--to', end);
      assertNear(await selectedMillis(page), weight / 1e6, 0.6);
      await page.click('#zoom-in');
      assertNear(await paintedShare(page.locator('#lanes button + .track canvas').first(), 10, '--asleep'), weight / 1e8, 0.2);
    }));

  it('keeps a tag and markers as text, and selects a marker', () =>
    visit(browser, writePage(busy), async (page) => {
      assert.equal(await page.textContent('.kicker'), 'jank from call: </script><img src=x>\\n\\u{1b}[2J');
      assert.deepEqual(await page.locator('[data-kind=Markers] .mark-name').allTextContents(), ['<img src=y>', 'a;b\\nc']);
      assert.equal(await page.locator('img').count(), 0);
      await page.locator('[data-kind=Markers] .mark').first().click();
      assert.match(await page.textContent('#filters'), /100 ms from/);
    }));

  it('charts the gauges that the capture holds', () =>
    visit(browser, writePage(busy), async (page) => {
      const { timeline } = JSON.parse(profiler('info', '--json', busy));
      const groups = new Set(timeline.gauges.map(({ group, unit }) => group + unit));
      assert.equal(await page.locator('#gauges .row').count(), groups.size);
      await page.locator('#gauges .row', { hasText: 'CPU load' }).locator('.track').hover();
      assert.match(await page.textContent('#tooltip'), /cpu0 load: [\d.]+ %/);
    }));

  it('groups several captures by cause, and opens each', () =>
    visit(browser, writePage(busy, asleep), async (page) => {
      assert.equal(await selectedSamples(page), report(busy, asleep).samples);
      const { groups } = JSON.parse(profiler('explain', '--json', busy, asleep));
      assert.deepEqual((await page.locator('.causes span').allTextContents()).sort(), groups.map((it) => it.cause).sort());
      await showStall(page);
      assertNear(await selectedMillis(page), explained(busy).stall_ms + explained(asleep).stall_ms, 60);
      await page.click('#filters .chip');
      await page.selectOption('#event', { index: 0 });
      await page.locator('#lanes button').nth(1).click();
      assert.equal(await page.textContent('#summary h2'), `${explained(asleep).verdict}.`);
      assert.equal(await selectedSamples(page), report(asleep).samples);
    }));
});
