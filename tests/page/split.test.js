// The page for a workload that spends 60%, 25% and 15% of its time in three functions.

import assert from 'node:assert/strict';
import { it } from 'node:test';

import { assertNear, boxAt, clickBox, drag, findBox, inEachBrowser, number, paintedShare } from './browser.js';
import { rangeOf, rowsOf, selectedSamples, typeRange } from './browser.js';
import { build, record, report, writePage } from './captures.js';

const SPLIT = { burn_60: 60, burn_25: 25, burn_15: 15 };
/** Five standard deviations of a 60% share, in points. */
const noise = (samples) => 1 + 500 * Math.sqrt(0.24 / samples);

const capture = record('split.data', '-f', '2000', '--', build('examples/workload/split.c'), '2', '2');
const path = writePage(capture);
const whole = report(capture);

inEachBrowser('the page of a known split', (visit) => {
  const onPage = (name, check) => it(name, () => visit(path, check));

  async function assertAgrees(page, { samples, rows }) {
    assert.equal(await selectedSamples(page), samples);
    const shown = await rowsOf(page, '#functions');
    for (const [index, row] of rows.slice(0, 3).entries()) {
      assert.equal(shown[index].Function, row.symbol);
      assert.equal(number(shown[index].Samples), row.self_samples);
      assertNear(number(shown[index].Self), row.self_percent, 0.06);
      assertNear(number(shown[index].Total), row.total_percent, 0.06);
    }
  }

  onPage('shows the split in its table, as the report does', async (page) => {
    await assertAgrees(page, whole);
    const rows = (await rowsOf(page, '#functions')).slice(0, 3);
    assert.deepEqual(rows.map((row) => row.Function), Object.keys(SPLIT));
    for (const row of rows) assertNear(number(row.Self), SPLIT[row.Function], noise(whole.samples));
    assert.match(await page.textContent('#summary'), /samples of 2 threads in 1 process.*burn_60/);
    assert.match(await page.textContent('#omissions'), /\d+ samples? lost in recording/);
    assert.match(await page.textContent('#omissions'), /\d+ stacks? truncated/);
  });

  onPage('shows the split bottom-up, with callers underneath', async (page) => {
    await page.click('#bottom-up');
    for (const [name, fraction] of [['burn_60', 0.3], ['burn_25', 0.72], ['burn_15', 0.91]]) {
      const box = await boxAt(page, 1, fraction);
      assert.equal(box.name, name);
      assertNear(box.percent, SPLIT[name], noise(whole.samples));
      assert.equal((await boxAt(page, 2, fraction)).name, 'one_round');
    }
  });

  onPage('zooms into a box and out again', async (page) => {
    await page.click('#thread-table tbody tr');
    assertNear((await findBox(page, 'burn_60', 0.3)).percent, 60, noise(whole.samples / 3));
    const box = await findBox(page, 'burn_25', 0.72);
    await clickBox(page, box);
    for (const fraction of [0.02, 0.98]) assert.equal((await boxAt(page, box.depth, fraction)).name, 'burn_25');
    assert.equal(await page.textContent('#code-name'), 'burn_25');
    await page.click('#flame-reset');
    assert.equal((await boxAt(page, box.depth, 0.02)).name, 'burn_60');
  });

  onPage('searches the flame graph and the table', async (page) => {
    await page.click('#bottom-up');
    await page.keyboard.press('/');
    await page.keyboard.type('BURN_2');
    const { total_percent, self_percent } = whole.rows[1];
    assertNear(number(await page.textContent('#matched')), total_percent, 0.06);
    // The cursor's outline would hide some of the match.
    await page.press('#flame', 'ArrowUp');
    assertNear(100 * (await paintedShare(page.locator('#flame-canvas'), 21, '--match')), self_percent, 0.5);
    assert.deepEqual((await rowsOf(page, '#functions')).map((row) => row.Function), ['burn_25']);
    await page.fill('#search', 'burn_2(');
    assert.equal(await page.textContent('#matched'), 'No match');
  });

  onPage('filters everything by a dragged or a typed range', async (page) => {
    const length = Number((await rangeOf(page))[1]);
    await drag(page, 0.75, 0.25);
    const [from, to] = await rangeOf(page);
    assertNear(Number(from), length / 4, 0.005);
    assertNear(Number(to), (3 * length) / 4, 0.005);
    // The fields round to a millisecond, in which two threads give four samples.
    assertNear(await selectedSamples(page), report(capture, '--from', from, '--to', to).samples, 8);

    await typeRange(page, '0.5', '1');
    const part = report(capture, '--from', '0.5', '--to', '1');
    assert.ok(part.samples < whole.samples / 2);
    await assertAgrees(page, part);
    assert.equal(number((await rowsOf(page, '#process-table'))[0].Samples), part.samples);

    await page.click('#zoom-in');
    for (const tick of await page.locator('.tick').allTextContents()) assertNear(number(tick), 0.75, 0.301);
    await page.click('#filters .chip');
    await assertAgrees(page, whole);
  });

  onPage('filters by the thread that is clicked', async (page) => {
    const [{ TID, Samples }] = await rowsOf(page, '#thread-table');
    await page.click('#thread-table tbody tr');
    assert.equal(await selectedSamples(page), number(Samples));
    await assertAgrees(page, report(capture, '--thread', TID));
    await page.click('#lanes [aria-pressed=true]');
    await assertAgrees(page, whole);
  });

  onPage('sorts by any column, both ways', async (page) => {
    await page.fill('#search', 'burn');
    const order = async (title) => {
      await page.locator('#functions th button', { hasText: title }).click();
      return (await rowsOf(page, '#functions')).map((row) => row.Function.slice(5)).join();
    };
    assert.equal(await order('Function'), '15,25,60');
    assert.equal(await order('Function'), '60,25,15');
    assert.equal(await order('Samples'), '60,25,15');
    assert.equal(await order('Samples'), '15,25,60');
  });

  onPage('shares out a function among its lines and its instructions', async (page) => {
    await page.locator('#functions tbody tr', { hasText: 'burn_25' }).click();
    for (const pane of ['#source', '#instructions']) {
      const hot = (await rowsOf(page, pane)).filter((row) => row.Self);
      assertNear(hot.reduce((sum, row) => sum + number(row.Self), 0), whole.rows[1].self_percent, 0.5);
    }
    assert.match(await page.textContent('#source'), /burn_25\(uint64_t state/);
    assert.match(await page.textContent('#instructions'), /mul/);
    await page.getByRole('button', { name: 'Callers', exact: true }).click();
    assert.equal((await boxAt(page, 0, 0.5)).name, 'burn_25');
    assert.equal((await boxAt(page, 1, 0.5)).name, 'one_round');
  });

  onPage('works from the keyboard', async (page) => {
    await page.press('#bottom-up', 'Enter');
    for (const key of ['ArrowDown', 'ArrowRight', 'Enter']) await page.press('#flame', key);
    assert.match(await page.textContent('#flame-status'), /burn_25/);
    assert.equal((await boxAt(page, 1, 0.02)).name, 'burn_25');
    await page.press('#flame', 'Escape');
    assert.ok(await page.isHidden('#tooltip'));
    assert.equal((await boxAt(page, 1, 0.03)).name, 'burn_60');

    await page.press('#thread-table td button', 'Enter');
    assert.ok((await selectedSamples(page)) < whole.samples);
    await page.keyboard.press('Enter');
    assert.equal(await selectedSamples(page), whole.samples);
  });
});
