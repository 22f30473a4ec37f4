// What the reader has chosen. Each view watches the keys that it shows.

import { tallyOf } from './tally.js';

/** @type {(keyof Filter)[]} */
const FILTER_KEYS = ['measure', 'capture', 'range', 'onlyStalls', 'process', 'thread'];

export const UNFILTERED = { range: null, onlyStalls: false, process: null, thread: null };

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
 * @param {Profile} profile
 * @returns {Store}
 */
export function createStore(profile) {
  const capture = profile.captures.length === 1 ? 0 : null;
  const filter = { ...UNFILTERED, capture, measure: profile.measures[profile.firstEvent] };
  const tally = tallyOf(profile, filter);
  /** @type {State} */
  const state = { ...filter, tally, search: '', picked: null, focus: null, isBottomUp: false };
  /** @type {{keys: (keyof State)[], show: () => void}[]} */
  const watchers = [];
  return {
    profile,
    state,
    set(change) {
      const before = { ...state };
      Object.assign(state, change);
      const changed = (/** @type {keyof State} */ key) => before[key] !== state[key];
      if (FILTER_KEYS.some(changed)) state.tally = tallyOf(profile, state);
      for (const { keys, show } of watchers) if (keys.some(changed)) show();
    },
    watch(keys, show) {
      watchers.push({ keys, show });
      show();
    },
  };
}
