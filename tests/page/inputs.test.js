// Pages of hostile names, of other recorders' files, and of little or nothing.

import assert from 'node:assert/strict';
import { Buffer } from 'node:buffer';
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import process from 'node:process';
import { it } from 'node:test';

import { assertNear, boxAt, drag, inEachBrowser, number, rowsOf, selectedSamples } from './browser.js';
import { build, profiler, record, report, run, scratch, writePage } from './captures.js';

const THREADS = ['<img src=x>', '</script><b>', 'a;b', '=1+1', 'two\\nlines', '\\u{1b}[2J', 'stray\ufffd'];
const SYMBOL = '</script><img src=x>a;b\n\x1b[2J\xff{{data}}';
const SHOWN_SYMBOL = '</script><img src=x>a;b\\n\\u{1b}[2J\ufffd{{data}}';

const split = build('examples/workload/split.c');

inEachBrowser('the page', (visit) => {
  const assertAgrees = (file) =>
    visit(writePage(file), async (page) => {
      const { samples, rows } = report(file);
      assert.equal(await selectedSamples(page), samples);
      const shown = await rowsOf(page, '#functions');
      rows.slice(0, 3).forEach((row, index) => assertNear(number(shown[index].Self), row.self_percent, 0.06));
      // Totals count a recursive function once.
      await page.locator('#functions th button', { hasText: 'Total' }).click();
      const totals = rows.map((row) => row.total_percent).sort((a, b) => b - a);
      (await rowsOf(page, '#functions')).forEach((row, index) => assertNear(number(row.Total), totals[index], 0.06));
      await drag(page, 0.1, 0.4);
      assert.ok((await selectedSamples(page)) < samples);
    });

  it('keeps hostile names as text', async () => {
    const program = build('tests/page/hostile.c');
    const placeholder = 'a_name_with_room_for_any_other_name_in_it';
    const renamed = readFileSync(program, 'latin1').replaceAll(placeholder, SYMBOL.padEnd(placeholder.length, '\0'));
    writeFileSync(program, Buffer.from(renamed, 'latin1'));
    const capture = record('<img src=x>.data', '--tag', '<b>\n</b>', '--', program);
    await visit(writePage(capture), async (page) => {
      const threads = (await rowsOf(page, '#thread-table')).map((row) => row.Thread);
      assert.deepEqual(THREADS.filter((name) => !threads.includes(name)), []);
      assert.equal((await rowsOf(page, '#functions'))[0].Function, SHOWN_SYMBOL);
      assert.equal(await page.textContent('#title'), capture);
      assert.match(await page.textContent('#facts'), /<b>\\n<\/b>/);
      assert.match(await page.textContent('#source'), /\/\/ <\/script><img src=x>/);

      await page.locator('#thread-table tr', { hasText: '<img' }).click();
      assert.equal(await page.textContent('#filters .chip span'), '<img src=x>');
      await page.click('#bottom-up');
      assert.equal((await boxAt(page, 1, 0.2)).name, SHOWN_SYMBOL);
      assert.equal(await page.locator('img').count(), 0);
      assert.equal(await page.locator('script').count(), 3);
    });
  });

  it("reads perf's files", () => {
    run('perf', 'record', '--no-buildid-cache', '-g', '-e', 'cpu-clock', '-o', 'perf.data', '--', split, '0.5');
    return assertAgrees('perf.data');
  });

  const phones = process.env.PROFILERD_RECORDINGS;
  it("reads simpleperf's files", { skip: !phones && 'PROFILERD_RECORDINGS is not set' }, async () => {
    const names = readdirSync(phones).filter((name) => name.endsWith('.data'));
    assert.notEqual(names.length, 0);
    for (const name of names) await assertAgrees(join(phones, name));
  });

  it('names a file that was skipped, and says why it has no samples', async () => {
    const capture = record('brief.data', '--', split, '0.2');
    writeFileSync(join(scratch, 'bad.data'), 'not a capture, though it is named like one');
    await visit(writePage(capture, 'bad.data'), async (page) => {
      assert.match(await page.textContent('#omissions'), /skipped: bad.data is not a perf.data/);
      assert.equal(await selectedSamples(page), report(capture).samples);
    });
    await visit(writePage(capture, '--thread', '1'), async (page) => {
      assert.match(await page.textContent('#summary'), /no samples of cpu-clock.*passes the filters/);
      assert.ok(await page.isHidden('#flame'));
    });
  });

  it('warns of a note, and not of losing nothing', () =>
    visit(writePage(record('brief.data', '--', split, '0.2'), '--to', '0.1'), async (page) => {
      assert.match(await page.textContent('#omissions .warning'), /filters left/);
      assert.doesNotMatch(await page.textContent('#omissions .warning'), /lost/);
      assert.match(await page.textContent('#omissions > p'), /^0 samples lost/);
    }));

  it('says that it was cut short, wherever that was', async () => {
    const whole = readFileSync(writePage(record('brief.data', '--', split, '0.2')), 'utf8');
    for (const place of ['<style>', '<h2>Threads', 'type="text/plain">', 'type="module">']) {
      const path = join(scratch, 'cut.html');
      writeFileSync(path, whole.slice(0, whole.indexOf(place) + 40));
      await visit(path, async (page) => assert.match(await page.innerText('body'), /^This page was cut short/), { isWhole: false });
    }
  });
});

it('a page does not take the place of its capture', () => {
  const capture = record('kept.data', '--', split, '0.1');
  assert.throws(() => profiler('html', capture, '-o', capture), /is a capture or a binary/);
  assert.ok(report(capture).samples > 0);
});
