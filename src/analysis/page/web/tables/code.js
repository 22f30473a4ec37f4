// The picked function's source and instructions, with the share of each line.

import { button, element, fill, part, titled } from '../dom.js';
import { amount, fileName, imageOf, percent } from '../format.js';
import { hitsOf, holderOf } from '../data/hits.js';
import { functionName } from '../names.js';
import { scrollToFlame } from '../state/moves.js';
import { shareCell } from './table.js';

const UNLISTED = 'This page has the code of the hottest functions only. `profiler annotate` shows any other.';

/**
 * Fills a pane, and scrolls it to its hottest row.
 * @param {Store} store
 * @param {HTMLElement} pane
 * @param {string} placeTitle
 * @param {{place: string, text: string, heading: string | null}[]} rows
 * @param {ReturnType<hitsOf>} hits
 */
function fillPane({ state: { tally, measure } }, pane, placeTitle, rows, { self, total }) {
  const share = (/** @type {number} */ weight) =>
    element('td', 'share', weight > 0 && shareCell(weight, tally.weight, amount(weight, measure)));
  const body = element('tbody', '');
  const made = rows.map(({ place, text, heading }, index) => {
    if (heading !== null) {
      const cell = titled(element('td', '', heading), heading);
      cell.colSpan = 4;
      body.append(element('tr', 'break', cell));
    }
    const cells = [share(self[index]), share(total[index]), element('td', 'place', place), element('td', '', text)];
    return body.appendChild(element('tr', total[index] > 0 ? 'hot' : '', ...cells));
  });
  const titles = [['share', 'Self'], ['share', 'Total'], ['place', placeTitle], ['', 'Code']];
  const head = element('tr', '', ...titles.map(([style, title]) => element('th', style, title)));
  fill(pane, element('table', '', element('thead', '', head), body));
  pane.hidden = rows.length === 0;
  pane.scrollTop = (made[heaviest(total)]?.offsetTop ?? 0) - pane.clientHeight / 2;
}

/** @param {Float64Array} weights */
function heaviest(weights) {
  return weights.reduce((best, weight, index) => (weight > weights[best] ? index : best), 0);
}

/**
 * @param {Store} store
 * @param {Listing} listing
 */
function showListing(store, listing) {
  const { lines, instructions } = listing;
  const source = lines.map(({ file, number, text }, index) => {
    const before = lines[index - 1];
    const gap = before?.number === number - 1 ? null : '⋯';
    return { place: String(number), text, heading: before?.file === file ? gap : file };
  });
  const lineOf = (/** @type {number} */ index) => lines[instructions[index]?.lines[0] ?? -1];
  const machine = instructions.map(({ address, text, followsGap }, index) => {
    const line = lineOf(index);
    const origin = line ? `${fileName(line.file)}:${line.number}  ${line.text.trim()}` : null;
    const heading = followsGap ? `⋯ ${origin ?? ''}` : line === lineOf(index - 1) ? null : origin;
    return { place: address, text, heading };
  });
  const byLine = hitsOf(store, listing, lines.length, (index) => instructions[index].lines);
  const byInstruction = hitsOf(store, listing, instructions.length, (index) => [index]);
  fillPane(store, part('source'), 'Line', source, byLine);
  fillPane(store, part('instructions'), 'Address', machine, byInstruction);
}

/** @param {Store} store */
export function showCode(store) {
  const { profile, state } = store;
  store.watch(['tally', 'picked'], () => {
    const { functionSelf, functionTotal, weight } = state.tally;
    const shown = state.picked ?? (weight > 0 ? heaviest(functionSelf) : null);
    part('code').hidden = shown === null;
    if (shown === null) return;

    const name = profile.functions.names[shown];
    const shares = `${percent(functionSelf[shown], weight)} self, ${percent(functionTotal[shown], weight)} total`;
    fill(part('code-name'), titled(element('code', '', functionName(name)), name));
    fill(part('code-detail'), `${shares} · ${imageOf(profile, shown)}`);
    const focus = (/** @type {boolean} */ isBottomUp) => () => {
      store.set({ focus: shown, isBottomUp });
      part('flame').focus({ preventScroll: true });
      scrollToFlame();
    };
    fill(part('code-actions'), button('plain', focus(true), 'Callers'), button('plain', focus(false), 'Callees'));

    const holder = holderOf(store, shown);
    const unlisted = { function: holder, note: UNLISTED, lines: [], instructions: [] };
    const listing = profile.listings.find((it) => it.function === holder) ?? unlisted;
    const inlining = holder !== shown && `Inlined, most of all into ${profile.functions.names[holder]}.`;
    const lack = listing.note?.replace(`cannot list ${profile.functions.names[holder]}:`, 'No code:');
    fill(part('code-notes'), ...[inlining, lack].map((note) => (note ? element('p', 'quiet', note) : null)));
    showListing(store, listing);
  });
}
