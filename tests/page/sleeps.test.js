// Sleeps that reach past the range that is chosen, or past the recording.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import process from 'node:process';
import { it } from 'node:test';

import { assertNear, inEachBrowser, paintedShare, rangeOf, selectedMillis, typeRange } from './browser.js';
import { report, writePage } from './captures.js';
import { writeHandmade } from './handmade.js';

const [TIMER, OFF_CPU] = [0, 1];
const ticks = (tid, times) => times.map((time) => ({ event: TIMER, tid, time, period: 1 }));

/** One thread sleeps for 9 ms of 12, and the other runs throughout. */
const traced = writeHandmade('offcpu.data', {
  events: ['cpu-clock', 'sched:sched_switch'],
  metadata: { trace_offcpu: 'true' },
  samples: [
    { event: OFF_CPU, tid: 10, time: 1000, period: 0 },
    ...ticks(10, [1009, 1010, 1011, 1012]),
    ...ticks(11, [1001, 1004, 1008, 1012]),
  ],
});

const overhung = writeHandmade('overhung.data', {
  events: ['cpu-clock', 'asleep'],
  recorded: { from: 5000, to: 5100 },
  samples: [{ event: OFF_CPU, tid: 10, time: 5098, period: 600 }, ...ticks(10, [5099, 5100])],
});

async function millisOfEachThread(page) {
  const times = [];
  for (const row of await page.locator('#thread-table tbody tr').all()) {
    await row.click();
    times.push(await selectedMillis(page));
    await row.click();
  }
  return times;
}

inEachBrowser('a sleep', (visit) => {
  it('from simpleperf is drawn as one, and counts only in range', () =>
    visit(writePage(traced), async (page) => {
      const lane = page.locator('#lanes .row', { has: page.getByText('10', { exact: true }) }).locator('canvas');
      assertNear(await paintedShare(lane, 10, '--asleep'), 9 / 12, 0.01);
      assertNear(await paintedShare(lane, 10, '--running'), 3 / 12, 0.01);
      assert.equal(await selectedMillis(page), report(traced).weight / 1e6);
      await typeRange(page, '0.002', '0.003');
      assert.deepEqual(await millisOfEachThread(page), [1, 1]);
      await page.selectOption('#event', 'cpu-clock');
      assert.equal(await selectedMillis(page), 1);
    }));

  const phones = process.env.PROFILERD_RECORDINGS;
  it('from a phone counts only in range', { skip: !phones && 'PROFILERD_RECORDINGS is not set' }, () =>
    visit(writePage(join(phones, 'perf_with_trace_offcpu_v2.data')), async (page) => {
      await typeRange(page, '0.05', '0.051');
      assert.equal(Math.max(...(await millisOfEachThread(page))), 1);
    }),
  );

  it('that began before the recording counts from its start', () =>
    visit(writePage(overhung), async (page) => {
      assert.deepEqual(await rangeOf(page), ['0.000', '0.100']);
      for (const [event, millis] of [['wall clock', 100], ['asleep', 98]]) {
        await page.selectOption('#event', event);
        assert.equal(await selectedMillis(page), millis);
      }
    }));
});
