// The summary of a capture that has an explanation: its verdict, and its chain of causes.

import { button, element, swatch, titled } from '../dom.js';
import { ACTIVITIES, ACTIVITY_NAMES, counted, duration, percent } from '../format.js';
import { functionName } from '../names.js';
import { showInStall, showStacksOf } from '../state/moves.js';
import { ellipsis, lead } from './parts.js';

/** The end of a call path says most. */
const SHOWN_FRAMES = 10;

/**
 * @param {Store} store
 * @param {Span | null} stall
 * @param {{pid: number, tid: number, path: CallPath}} link
 */
function callPath(store, stall, { pid, tid, path }) {
  const step = (/** @type {CallPath[0]} */ { name, isCause }) => {
    const show = () => showStacksOf(store, name, { stall, pid, tid });
    return element('li', '', titled(button(isCause ? 'step cause' : 'step', show, functionName(name)), `Show the stacks of ${name}`));
  };
  const outer = path.slice(0, -SHOWN_FRAMES);
  const more = outer.length > 0 && ellipsis(`Show ${counted(outer.length, 'more caller')}`, () => outer.map(step), 'li');
  return path.length > 0 && element('ol', 'path', more, ...path.slice(-SHOWN_FRAMES).map(step));
}

/**
 * @param {Store} store
 * @param {Explanation} explanation
 */
function chainOfWaits(store, { chain, stall }) {
  const links = chain.map((link) => {
    const show = button('link', () => showInStall(store, { ...link, stall }, link.path), link.who);
    const who = link.tid === 0 ? element('b', '', link.who) : titled(show, 'Show its stacks in the stall');
    const words = element('p', '', who, ` ${link.deed}, ${duration(link.millis)}`);
    return element('li', '', words, callPath(store, stall, link));
  });
  return element('ol', 'chain', ...links);
}

/**
 * @param {Store} store
 * @param {Capture} capture
 * @param {Explanation} explanation
 */
export function explained(store, { trigger }, explanation) {
  const { verdict, path, chain, evidence, states, stall } = explanation;
  const showStall = () => showInStall(store, explanation, path);
  const words = lead(
    trigger ?? 'Explanation',
    `${verdict}.`,
    chain.length > 1 ? chainOfWaits(store, explanation) : callPath(store, stall, explanation),
    ...evidence.map((line) => element('p', 'quiet', line)),
  );
  const side = element('div', 'side');
  if (states) {
    const times = states.inStall.map(duration);
    const shares = states.normalShares.map((share) => percent(share, 1));
    side.append(stateBar('In the stall', states.inStall, times));
    side.append(stateBar('Normally', states.normalShares, shares));
  }
  if (stall) side.append(button('primary', showStall, 'Show only the stall'));
  return [words, side];
}

/**
 * @param {string} title
 * @param {number[]} sizes
 * @param {string[]} labels
 */
function stateBar(title, sizes, labels) {
  const sum = sizes.reduce((a, b) => a + b, 0);
  const pieces = ACTIVITIES.map((activity, index) => {
    const piece = element('i', activity);
    piece.style.width = percent(sizes[index], sum);
    return piece;
  });
  const keys = ACTIVITIES.map((activity, i) => swatch(activity, `${ACTIVITY_NAMES[i]} ${labels[i]}`));
  const bar = element('div', 'states', ...pieces);
  return element('div', '', element('h3', '', title), bar, element('p', 'legend', ...keys));
}
