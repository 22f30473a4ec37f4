// The bar that stays in view: the capture and event choosers, and the filters in force.

import { button, element, fill, find, keepingFocus, part, titled } from './dom.js';
import { amount, counted, duration, instant } from './format.js';
import { UNFILTERED } from './data/store.js';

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
  captures.addEventListener('change', () => {
    store.set({ capture: captures.selectedIndex ? captures.selectedIndex - 1 : null, range: null });
  });

  /**
   * @param {string} kind
   * @param {string} text
   * @param {Partial<State>} removal
   */
  const chip = (kind, text, removal) => {
    const made = button('chip', () => store.set(removal), element('b', '', kind), element('span', '', text));
    return titled(made, 'Remove this filter');
  };
  store.watch(['tally'], () => {
    const { range, onlyStalls, process, thread, tally, measure } = state;
    events.selectedIndex = profile.measures.indexOf(measure);
    captures.selectedIndex = state.capture === null ? 0 : state.capture + 1;
    const chips = [
      range && chip('Time', `${duration(range.to - range.from)} from ${instant(range.from)}`, { range: null }),
      onlyStalls && chip('Only', 'stalls', { onlyStalls: false }),
      process && chip('Process', process.label, { process: null }),
      thread && chip('Thread', thread.label, { thread: null }),
    ];
    const clear = chips.filter(Boolean).length > 1 && button('link', () => store.set(UNFILTERED), 'Clear all');
    keepingFocus(part('filters'), () => fill(part('filters'), ...chips, clear));
    fill(part('selected'), `${counted(tally.samples, 'sample')} · ${amount(tally.weight, measure)}`);
  });
}
