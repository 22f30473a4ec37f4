// Mirrors the view in the address, so that it can be sent, and Back undoes a step.

import { part } from '../dom.js';
import { processParty, threadParty } from '../data/parties.js';
import { cleanView } from './store.js';

/**
 * An address is anybody's text, so `read` gives undefined for what the page does not have.
 * @template Value
 * @typedef {{write(value: NonNullable<Value>): string, read(text: string): Value | undefined}} Spelling
 */

/**
 * @param {Profile} profile
 * @returns {{[Key in keyof View]: Spelling<View[Key]>}}
 */
function spellingsOf(profile) {
  /** @type {(list: unknown[]) => Spelling<number>} */
  const indexIn = (list) => ({ write: String, read: (text) => (/^\d+$/.test(text) && Number(text) < list.length ? Number(text) : undefined) });
  /** @type {Spelling<boolean>} */
  const flag = { write: () => '1', read: (text) => text === '1' };
  /** @type {Spelling<Span>} */
  const span = {
    write: ({ from, to }) => `${from}_${to}`,
    read(text) {
      const [from, to] = text.split('_').map(Number);
      return from < to && Number.isFinite(to - from) ? { from, to } : undefined;
    },
  };
  /** @type {(partyOf: typeof threadParty) => Spelling<Party>} */
  const party = (partyOf) => ({
    write: ({ key }) => String(profile.threads.findIndex((thread) => partyOf(profile, thread).key === key)),
    read(text) {
      const member = indexIn(profile.threads).read(text);
      return member === undefined ? undefined : partyOf(profile, profile.threads[member]);
    },
  });
  const ofFunction = indexIn(profile.functions.names);
  return {
    capture: indexIn(profile.captures),
    measure: { write: ({ name }) => name, read: (text) => profile.measures.find(({ name }) => name === text) },
    range: span,
    onlyStalls: flag,
    process: party(processParty),
    thread: party(threadParty),
    timeZoom: span,
    focus: ofFunction,
    isBottomUp: flag,
    zoom: { write: (path) => path.join('.'), read: (text) => text.split('.').flatMap((step) => ofFunction.read(step) ?? []) },
    search: { write: String, read: String },
    onlyOwn: flag,
    picked: ofFunction,
    orders: {
      write: (orders) => Object.entries(orders).flat().join('.'),
      read: (text) => Object.fromEntries([...text.matchAll(/(\w+)\.(-?\d+)/g)].map(([, table, order]) => [table, Number(order)])),
    },
  };
}

/**
 * @param {Profile} profile
 * @returns {[keyof View, Spelling<unknown>][]}
 */
function spelledKeys(profile) {
  return /** @type {[keyof View, Spelling<unknown>][]} */ (Object.entries(spellingsOf(profile)));
}

/**
 * The address's fragment. It leaves out what is as it opens.
 * @param {Profile} profile
 * @param {View} view
 */
function fragmentOf(profile, view) {
  const clean = cleanView(profile);
  const fields = spelledKeys(profile).flatMap(([key, { write }]) => {
    const value = view[key];
    return value === null || JSON.stringify(value) === JSON.stringify(clean[key]) ? [] : [[key, write(value)]];
  });
  return fields.length > 0 ? `#${new URLSearchParams([...fields, ['page', profile.id]])}` : '';
}

/**
 * The view that the address has. Its numbers would mean other things in another page.
 * @param {Profile} profile
 * @returns {View}
 */
export function addressedView(profile) {
  const fields = new URLSearchParams(location.hash.slice(1));
  const isForeign = fields.size > 0 && fields.get('page') !== profile.id;
  part('foreign-address').hidden = !isForeign;
  const chosen = spelledKeys(profile).flatMap(([key, { read }]) => {
    const text = fields.get(key);
    const value = text === null || isForeign ? undefined : read(text);
    return value === undefined ? [] : [[key, value]];
  });
  return { ...cleanView(profile), ...Object.fromEntries(chosen) };
}

/** @param {Store} store */
export function mirrorInAddress(store) {
  const { profile, state } = store;
  /** @type {View} */
  let mirrored = { ...state };
  addEventListener('popstate', () => {
    mirrored = addressedView(profile);
    store.set(mirrored);
  });
  store.watch(spelledKeys(profile).map(([key]) => key), () => {
    const [before, fragment] = [fragmentOf(profile, mirrored), fragmentOf(profile, state)];
    // A search is one step, however many letters it has.
    const isTyping = mirrored.search !== '' && fragmentOf(profile, { ...mirrored, search: state.search }) === fragment;
    mirrored = { ...state };
    if (fragment === before) return;
    part('foreign-address').hidden = true;
    history[isTyping && state.search !== '' ? 'replaceState' : 'pushState'](null, '', fragment || '#');
  });
}
