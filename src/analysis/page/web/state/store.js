// The one home of what the reader has chosen. Each part of the page watches the keys that it shows.

import { tallyOf } from '../data/tally.js';

/** @type {(keyof Filter)[]} */
const FILTER_KEYS = ['measure', 'capture', 'range', 'onlyStalls', 'process', 'thread'];

/**
 * @param {Header} header
 * @returns {Measure[]}
 */
export function measuresOf({ events }) {
  const measures = events.map(({ name, isTime }, event) => ({ name, event, isTime }));
  const seesOffCpu = events.some(({ activity }) => activity === 'asleep' || activity === 'runnable');
  return seesOffCpu ? [...measures, { name: 'wall clock', event: null, isTime: true }] : measures;
}

/**
 * What the page shows of a capture before any choice.
 * @param {Profile} profile
 * @param {number | null} capture
 * @returns {View}
 */
export function cleanView(profile, capture = profile.captures.length === 1 ? 0 : null) {
  return {
    capture,
    measure: profile.measures[profile.firstEvent ?? profile.measures.length - 1],
    range: null,
    onlyStalls: false,
    process: null,
    thread: null,
    timeZoom: null,
    focus: null,
    isBottomUp: false,
    zoom: [],
    search: '',
    onlyOwn: false,
    picked: null,
    orders: {},
  };
}

/**
 * The choices that lose their meaning with a change.
 * @param {Profile} profile
 * @param {View} view
 * @param {Partial<View>} change
 * @returns {Partial<View>}
 */
function undoneBy(profile, view, change) {
  const { capture, focus, isBottomUp } = { ...view, ...change };
  if (capture !== view.capture) return cleanView(profile, capture);
  return focus !== view.focus || isBottomUp !== view.isBottomUp ? { zoom: [] } : {};
}

/**
 * @param {Profile} profile
 * @param {View} view
 * @returns {Store}
 */
export function createStore(profile, view) {
  /** @type {State} */
  const state = { ...view, tally: tallyOf(profile, view) };
  /** @type {{keys: (keyof State)[], show: () => void}[]} */
  const watchers = [];
  return {
    profile,
    state,
    set(change) {
      const before = { ...state };
      Object.assign(state, undoneBy(profile, state, change), change);
      const changed = (/** @type {keyof State} */ key) =>
        key === 'tally' ? before.tally !== state.tally : JSON.stringify(before[key]) !== JSON.stringify(state[key]);
      if (FILTER_KEYS.some(changed)) state.tally = tallyOf(profile, state);
      for (const { keys, show } of watchers) if (keys.some(changed)) show();
    },
    watch(keys, show) {
      watchers.push({ keys, show });
      show();
    },
  };
}
