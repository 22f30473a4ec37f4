// The page for automatic captures of an app that stalls.

import assert from 'node:assert/strict';
import { it } from 'node:test';

import { assertAccessible } from './access.js';
import { assertNear, boxAt, chipsOf, clickBox, inEachBrowser, isInSight, number, paintedShare, press } from './browser.js';
import { rangeOf, rowsOf, selectedMillis, selectedSamples, typeRange } from './browser.js';
import { profiler, recordStall, report, writePage } from './captures.js';

const TAG = '</script><img src=x>\n\x1b[2J';
const MARKERS = ['<img src=y>', 'a;b\nc'];

const busy = await recordStall({ kind: 'compute', tag: TAG, markers: MARKERS });
const asleep = await recordStall({ kind: 'sleep', tag: 'scroll' });
const chained = await recordStall({ workload: 'examples/workload/chained.c', kind: 'lock_call', tag: 'scroll' });
const locked = await recordStall({ kind: 'lock', tag: 'scroll' });
const explained = (capture) => JSON.parse(profiler('explain', '--json', capture)).captures[0];
const showStall = (page) => page.getByRole('button', { name: 'Show only the stall' }).click();

inEachBrowser('the page of a stall', (visit) => {
  it('leads with the explanation, and narrows to the stall', () =>
    visit(writePage(busy), async (page) => {
      const { verdict, stall_ms, in_stall_ms } = explained(busy);
      assert.equal(await page.textContent('#summary h2'), `${verdict}.`);
      assertNear(number(await page.textContent('#stall-length')), stall_ms, 1);
      await showStall(page);
      assert.deepEqual(await page.locator('#range').boundingBox(), await page.locator('#stall').boundingBox());
      assertNear(await selectedMillis(page), in_stall_ms.running + in_stall_ms.asleep + in_stall_ms.runnable, 6);
      await page.selectOption('#event', { index: 0 });
      assert.equal((await rowsOf(page, '#functions'))[0].Function, 'decode_bitmap');
    }));

  it('leads with a chain of waits, and shows a link’s stacks in one click', (test) => {
    if (explained(chained).caveats.join().includes('tracepoints')) {
      return test.skip('it needs root, and the scheduler’s tracepoints');
    }
    return visit(writePage(chained), async (page) => {
      const links = page.locator('#summary .chain > li > p > button');
      assert.deepEqual(await links.allTextContents(), ['chained', 'indexer of chained', 'server']);
      await links.last().click();
      assertNear(await selectedMillis(page), 385, 60);
      assert.match(await page.textContent('#filters'), /server/);
    });
  });

  it('keeps the explanation of the whole capture under a filter', () =>
    visit(writePage(busy, '--during-stall'), async (page) => {
      assert.equal(await page.textContent('#summary h2'), `${explained(busy).verdict}.`);
      assert.match(await page.textContent('#omissions'), /filters left \d+ samples out/);
    }));

  it('shows a sleep, and counts only the part of it that is in range', () =>
    visit(writePage(asleep), async (page) => {
      await showStall(page);
      const [from] = (await rangeOf(page)).map(Number);
      const [start, end] = [from + 0.1, from + 0.2].map((time) => time.toFixed(3));
      await typeRange(page, start, end);
      assertNear(await selectedMillis(page), 100, 2);
      await page.selectOption('#event', 'asleep');
      const { weight } = report(asleep, '--event', 'asleep', '--from', start, '--to', end);
      assertNear(await selectedMillis(page), weight / 1e6, 0.6);
      await page.click('#zoom-in');
      assertNear(await paintedShare(page.locator('#lanes button + .track canvas').first(), 10, '--asleep'), weight / 1e8, 0.2);
    }));

  it('keeps a tag and markers as text, and selects a marker', () =>
    visit(writePage(busy), async (page) => {
      assert.equal(await page.textContent('.kicker'), 'jank from call: </script><img src=x>\\n\\u{1b}[2J');
      assert.deepEqual(await page.locator('[data-kind=Markers] .mark-name').allTextContents(), ['<img src=y>', 'a;b\\nc']);
      assert.equal(await page.locator('img').count(), 0);
      await page.locator('[data-kind=Markers] .mark').first().click();
      assert.match(await page.textContent('#filters'), /100 ms from/);
    }));

  it('charts the gauges that the capture holds', () =>
    visit(writePage(busy), async (page) => {
      const { timeline } = JSON.parse(profiler('info', '--json', busy));
      const groups = new Set(timeline.gauges.map(({ group, unit }) => group + unit));
      assert.equal(await page.locator('#gauges .row').count(), groups.size);
      await page.locator('#gauges .row', { hasText: 'CPU load' }).locator('.track').hover();
      assert.match(await page.textContent('#tooltip'), /cpu0 load: [\d.]+ %/);
    }));

  it('groups several captures by cause, and opens each', () =>
    visit(writePage(busy, asleep), async (page) => {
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

  const graphOf = (page) => page.locator('#flame-canvas').evaluate((canvas) => canvas.toDataURL());
  const detours = {
    zoom: async (page) => {
      await page.click('#bottom-up');
      await clickBox(page, await boxAt(page, 1, 0.97));
    },
    callers: async (page) => {
      await page.locator('#functions tbody tr', { hasText: 'draw_views' }).click();
      await press(page, 'Callers');
    },
  };
  for (const [name, detour] of Object.entries(detours)) {
    it(`shows the stall’s own graph after a ${name}, and then everything`, () =>
      visit(writePage(busy), async (page) => {
        const seen = async () => [await chipsOf(page), await page.textContent('#flame-status'), await page.textContent('#selected')];
        const everything = await seen();
        await showStall(page);
        const stall = await seen();
        assert.match(stall[1], /^100.0%.*all$/);
        await press(page, 'Clear all');
        await detour(page);
        const graph = await graphOf(page);
        await showStall(page);
        assert.deepEqual(await seen(), stall);
        assert.notEqual(await graphOf(page), graph);
        await press(page, 'Clear all');
        assert.deepEqual(await seen(), everything);
        await detour(page);
        await press(page, 'Clear all');
        assert.deepEqual(await seen(), everything);
      }));
  }

  it('shows the stacks of a lock stall’s cause', (test) => {
    if (explained(locked).caveats.join().includes('tracepoints')) {
      return test.skip('it needs root, and the scheduler’s tracepoints');
    }
    return visit(writePage(locked), async (page) => {
      const cause = page.locator('#summary .step.cause').first();
      assert.equal(await cause.textContent(), 'read_from_cache');
      await cause.click();
      assert.equal(await page.inputValue('#event'), 'wall clock');
      assert.ok(number(await page.textContent('#matched')) > 80);
      assert.match(await page.textContent('#flame-status'), /read_from_cache/);
      assert.ok(await isInSight(page.locator('#flame-status')));
    });
  });

  it('gives no thread more time than the recording has', () =>
    visit(writePage(asleep), async (page) => {
      await page.selectOption('#event', 'wall clock');
      const length = 1000 * Number((await rangeOf(page))[1]);
      for (const row of await page.locator('#thread-table tbody tr').all()) {
        await row.click();
        assert.ok((await selectedMillis(page)) <= 1.01 * length);
      }
    }));

  it('starts clean in another capture', () =>
    visit(writePage(busy, asleep), async (page) => {
      await page.selectOption('#capture', { index: 1 });
      await showStall(page);
      await page.fill('#search', 'decode');
      await page.click('#bottom-up');
      await page.selectOption('#capture', { index: 2 });
      assert.deepEqual(await chipsOf(page), []);
      assert.equal(await selectedSamples(page), report(asleep).samples);
      assert.equal(await page.getAttribute('#top-down', 'aria-pressed'), 'true');
    }));

  it('filters the processes by the thread', () =>
    visit(writePage(busy, chained), async (page) => {
      assert.ok((await rowsOf(page, '#process-table')).length > 1);
      const [thread] = await rowsOf(page, '#thread-table');
      await page.click('#thread-table tbody tr');
      assert.deepEqual(await rowsOf(page, '#process-table'), [{ Share: '100.0%', Samples: thread.Samples, Process: thread.Process }]);
    }));

  it('reads a lane and a gauge from the keyboard', () =>
    visit(writePage(asleep), async (page) => {
      await page.press('#summary .primary', 'Enter');
      await page.press('#zoom-in', 'Enter');
      await page.locator('#lanes button').first().press('Tab');
      for (let step = 0; step < 5; step++) await page.keyboard.press('PageUp');
      assert.match(await page.getAttribute(':focus', 'aria-valuetext'), /^[\d.]+ s, .*Asleep 100.0%$/);
      assert.match(await page.textContent('#tooltip'), /Asleep 100.0%/);
      await page.getByRole('slider', { name: 'CPU load' }).press('PageUp');
      assert.match(await page.textContent('#tooltip'), /cpu0 load/);
    }));

  it('has no serious fault of accessibility', () => assertAccessible(visit, writePage(chained, busy)));
});

inEachBrowser(
  'the page of a stall, in the dark',
  (visit) => {
    it('has no serious fault of accessibility', () => assertAccessible(visit, writePage(chained, busy)));

    const fits = async (page) => {
      await showStall(page);
      const [spill, ground] = await page.locator('html').evaluate((root) => [
        root.scrollWidth - root.clientWidth,
        getComputedStyle(root).backgroundColor,
      ]);
      assert.ok(spill <= 0, `${spill} pixels too wide`);
      assert.ok(number(ground) < 64, ground);
    };
    it('fits a phone', () => visit(writePage(chained), fits, { viewport: { width: 360, height: 740 } }));
  },
  'dark',
);
