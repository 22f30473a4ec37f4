// What stands around the flame graph: its direction, the ways back, the search and the legend.

import { pathOf, rootBox, widestMatch } from './boxes.js';
import { fill, find, part, swatch } from '../dom.js';
import { counted, percent } from '../format.js';
import { ORIGINS, originOf } from '../data/origins.js';
import { matchedWeight, matchesOf } from '../data/search.js';
import { scrollToFlame } from '../state/moves.js';

/** @param {Store} store */
function showSearch(store) {
  const { profile, state } = store;
  const search = find('search', HTMLInputElement);
  const zoomToMatch = () => {
    const matches = matchesOf(profile, state.search);
    const box = matches && widestMatch(store, rootBox(store), matches);
    if (box) store.set({ zoom: pathOf(box), picked: box.function });
  };
  search.addEventListener('input', () => {
    store.set({ search: search.value });
    scrollToFlame();
  });
  search.addEventListener('keydown', (press) => press.key === 'Enter' && zoomToMatch());
  part('to-match').addEventListener('click', zoomToMatch);
  document.addEventListener('keydown', (press) => {
    if (press.key !== '/' || press.target instanceof HTMLInputElement) return;
    press.preventDefault();
    search.focus();
  });
  store.watch(['search', 'tally'], () => {
    const { tally } = state;
    search.value = state.search;
    const matches = matchesOf(profile, state.search);
    const count = matches?.filter((isMatch, index) => isMatch && tally.functionTotal[index] > 0).length;
    part('to-match').hidden = !count;
    const share = matches && percent(matchedWeight(profile.stacks, tally, matches), tally.weight);
    fill(part('matched'), matches && (count ? `${share} in ${counted(count, 'function')}` : 'No match'));
  });
}

/** @param {Store} store */
export function showFlameControls(store) {
  const { profile, state } = store;
  part('top-down').addEventListener('click', () => store.set({ isBottomUp: false }));
  part('bottom-up').addEventListener('click', () => store.set({ isBottomUp: true }));
  // These two go when they have done their work, so the graph takes the keyboard's focus.
  const wayBack = (/** @type {string} */ id, /** @type {Partial<View>} */ change) =>
    part(id).addEventListener('click', () => {
      store.set(change);
      part('flame').focus({ preventScroll: true });
    });
  wayBack('flame-reset', { zoom: [] });
  wayBack('flame-back', { focus: null, isBottomUp: false });
  store.watch(['isBottomUp', 'focus', 'zoom'], () => {
    part('top-down').setAttribute('aria-pressed', String(!state.isBottomUp));
    part('bottom-up').setAttribute('aria-pressed', String(state.isBottomUp));
    part('flame-back').hidden = state.focus === null;
    find('flame-reset', HTMLButtonElement).disabled = state.zoom.length === 0;
  });
  showSearch(store);

  /** @type {Set<string>} */
  const origins = new Set(profile.functions.names.map((_, index) => originOf(profile, index)));
  const present = Object.entries(ORIGINS).filter(([origin]) => origins.has(origin));
  fill(part('origin-legend'), ...present.map(([origin, title]) => swatch(origin, title)));
}
