// The bar that stays in view: the capture and event choosers, and every choice that narrows the page.

import { button, element, fill, find, keepingFocus, part, titled } from './dom.js';
import { amount, counted, duration, instant } from './format.js';
import { functionName } from './names.js';
import { clearAll } from './state/moves.js';

/** @param {Store} store */
function chipsOf(store) {
  const { range, onlyStalls, process, thread, focus, isBottomUp, zoom, search, onlyOwn } = store.state;
  /**
   * @param {string} kind
   * @param {string | Node} text
   * @param {Partial<View>} removal
   */
  const chip = (kind, text, removal) => {
    const made = button('chip', () => store.set(removal), element('b', '', kind), element('span', '', text));
    return titled(made, 'Remove this filter');
  };
  const named = (/** @type {number} */ index) => functionName(store.profile.functions.names[index]);
  return [
    range && chip('Time', `${duration(range.to - range.from)} from ${instant(range.from)}`, { range: null }),
    onlyStalls && chip('Only', 'stalls', { onlyStalls: false }),
    process && chip('Process', process.label, { process: null }),
    thread && chip('Thread', thread.label, { thread: null }),
    focus !== null && chip(isBottomUp ? 'Callers of' : 'Callees of', named(focus), { focus: null, isBottomUp: false }),
    zoom.length > 0 && chip('Zoom', named(zoom[zoom.length - 1]), { zoom: [] }),
    search.trim() !== '' && chip('Search', search, { search: '' }),
    onlyOwn && chip('Only', 'own functions', { onlyOwn: false }),
  ];
}

/** @param {Store} store */
export function showToolbar(store) {
  const { profile, state } = store;
  const events = find('event', HTMLSelectElement);
  fill(events, ...profile.measures.map(({ name }) => element('option', '', name)));
  events.addEventListener('change', () => store.set({ measure: profile.measures[events.selectedIndex] }));

  const captures = find('capture', HTMLSelectElement);
  const names = [`All ${profile.captures.length}`, ...profile.captures.map(({ name }) => name)];
  fill(captures, ...names.map((name) => element('option', '', name)));
  part('capture-chooser').hidden = profile.captures.length === 1;
  captures.addEventListener('change', () => store.set({ capture: captures.selectedIndex ? captures.selectedIndex - 1 : null }));

  store.watch(['tally', 'focus', 'isBottomUp', 'zoom', 'search', 'onlyOwn'], () => {
    const { tally, measure } = state;
    events.selectedIndex = profile.measures.indexOf(measure);
    captures.selectedIndex = state.capture === null ? 0 : state.capture + 1;
    const chips = chipsOf(store);
    const clear = chips.some(Boolean) && button('link', () => clearAll(store), 'Clear all');
    keepingFocus(part('filters'), () => fill(part('filters'), ...chips, clear), events);
    fill(part('selected'), `${counted(tally.samples, 'sample')} · ${amount(tally.weight, measure)}`);
    makeRoom();
  });
  new ResizeObserver(makeRoom).observe(part('toolbar'));
}

/** What is scrolled into view must stop below the bar, however many lines that has. */
function makeRoom() {
  document.documentElement.style.setProperty('--toolbar', `${part('toolbar').offsetHeight}px`);
}
