// What stands around the flame graph: its direction, its focus, the search and the legend.

import { button, element, fill, find, part, swatch, titled } from '../dom.js';
import { counted, percent } from '../format.js';
import { ORIGINS, originOf } from './paint.js';
import { matchedWeight, matchesOf } from '../data/search.js';

/** @param {Store} store */
export function showFlameControls(store) {
  const { profile, state } = store;
  part('top-down').addEventListener('click', () => store.set({ isBottomUp: false }));
  part('bottom-up').addEventListener('click', () => store.set({ isBottomUp: true }));
  store.watch(['isBottomUp', 'focus'], () => {
    part('top-down').setAttribute('aria-pressed', String(!state.isBottomUp));
    part('bottom-up').setAttribute('aria-pressed', String(state.isBottomUp));
    const kind = element('b', '', state.isBottomUp ? 'Callers of' : 'Callees of');
    const name = state.focus !== null && element('span', '', profile.functions.names[state.focus]);
    const chip = button('chip', () => store.set({ focus: null }), kind, name);
    fill(part('flame-focus'), name && titled(chip, 'Show every function'));
  });

  const search = find('search', HTMLInputElement);
  search.addEventListener('input', () => store.set({ search: search.value }));
  document.addEventListener('keydown', (press) => {
    if (press.key !== '/' || press.target instanceof HTMLInputElement) return;
    press.preventDefault();
    search.focus();
  });
  store.watch(['search', 'tally'], () => {
    const { tally } = state;
    search.value = state.search;
    const matches = matchesOf(profile, state.search);
    if (!matches) return fill(part('matched'));
    const count = matches.filter((isMatch, index) => isMatch && tally.functionTotal[index] > 0).length;
    const share = percent(matchedWeight(profile.stacks, tally, matches), tally.weight);
    return fill(part('matched'), count > 0 ? `${share} in ${counted(count, 'function')}` : 'No match');
  });

  /** @type {Set<string>} */
  const origins = new Set(profile.functions.names.map((_, index) => originOf(profile, index)));
  const present = Object.entries(ORIGINS).filter(([origin]) => origins.has(origin));
  fill(part('origin-legend'), ...present.map(([origin, title]) => swatch(origin, title)));
}
