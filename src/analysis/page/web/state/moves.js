// The moves that change much of the view at once. Each starts from a clean one.

import { part } from '../dom.js';
import { threadParty } from '../data/parties.js';
import { tallyOf } from '../data/tally.js';
import { cleanView } from './store.js';

/** @typedef {{stall: Span | null, pid: number, tid: number}} StalledThread */

/**
 * A stall may be spent off a CPU, where only the wall clock shows it.
 * @param {Store} store
 */
function cleanWallClock({ profile, state }) {
  const clean = cleanView(profile, state.capture);
  return { ...clean, measure: profile.measures.find(({ event }) => event === null) ?? clean.measure };
}

/**
 * @param {Store} store
 * @param {StalledThread} stalled
 * @returns {View}
 */
function viewOfStall(store, { stall, pid, tid }) {
  const { profile, state } = store;
  const found = profile.threads.findLast((it) => it.capture === state.capture && it.pid === pid && it.tid === tid);
  return { ...cleanWallClock(store), range: stall, thread: found ? threadParty(profile, found) : null };
}

/**
 * The heaviest function of that name in a view, if it has stacks there.
 * @param {Profile} profile
 * @param {View} view
 * @param {string | undefined} name
 */
function functionIn(profile, view, name) {
  const { functionTotal } = tallyOf(profile, view);
  const namesakes = [...functionTotal.keys()].filter((it) => functionTotal[it] > 0 && profile.functions.names[it] === name);
  return namesakes.sort((a, b) => functionTotal[b] - functionTotal[a])[0] ?? null;
}

/** @param {Store} store */
export function clearAll(store) {
  store.set(cleanView(store.profile, store.state.capture));
}

/** @param {Store} store */
export function showOnlyStalls(store) {
  store.set({ ...cleanWallClock(store), onlyStalls: true });
}

/**
 * Narrows the page to what one thread did in the stall.
 * @param {Store} store
 * @param {StalledThread} stalled
 * @param {CallPath} path
 */
export function showInStall(store, stalled, path) {
  const view = viewOfStall(store, stalled);
  store.set({ ...view, picked: functionIn(store.profile, view, path.find(({ isCause }) => isCause)?.name) });
}

/** Brings the flame graph's heading into sight with the graph. */
export function scrollToFlame() {
  part('flame-section').scrollIntoView({ block: 'nearest' });
}

/**
 * Searches for a function, in the narrowest view that has its stacks.
 * @param {Store} store
 * @param {string} name
 * @param {StalledThread | null} stalled
 */
export function showStacksOf(store, name, stalled) {
  const { profile, state } = store;
  const clean = cleanView(profile, state.capture);
  const inStall = stalled && viewOfStall(store, stalled);
  const narrow = inStall ? [inStall, { ...inStall, range: null }] : [];
  const views = [...narrow, clean, ...profile.measures.map((measure) => ({ ...clean, measure }))];
  const view = views.find((it) => functionIn(profile, it, name) !== null) ?? views[0];
  store.set({ ...view, search: name, picked: functionIn(profile, view, name) });
  scrollToFlame();
}
