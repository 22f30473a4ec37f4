// The summaries of several captures' causes, and of samples that have no explanation.

import { button, element, part, titled } from '../dom.js';
import { amount, counted, fileName, percent, whole } from '../format.js';
import { functionName } from '../names.js';
import { tallyOf } from '../data/tally.js';
import { showOnlyStalls, showStacksOf } from '../state/moves.js';
import { cleanView } from '../state/store.js';
import { ellipsis, lead } from './parts.js';

const SHOWN_CAPTURES = 3;
const SHOWN_HOTTEST = 5;

/** @param {Store} store */
export function causes(store) {
  const { captures } = store.profile;
  /** @type {Map<string, number[]>} */
  const groups = new Map();
  captures.forEach(({ explanation }, capture) => {
    if (explanation) groups.set(explanation.cause, [...(groups.get(explanation.cause) ?? []), capture]);
  });
  const sorted = [...groups].sort((a, b) => b[1].length - a[1].length);
  const opener = (/** @type {number} */ capture) => {
    const { name, explanation } = captures[capture];
    const open = () => {
      store.set({ capture });
      part('title').focus();
    };
    return titled(button('link', open, fileName(name)), `${name}: ${explanation?.verdict}`);
  };
  const rows = sorted.map(([cause, members]) => {
    const openers = members.slice(0, SHOWN_CAPTURES).map(opener);
    const rest = members.slice(SHOWN_CAPTURES);
    const more = rest.length > 0 && ellipsis(`Show ${counted(rest.length, 'more capture')}`, () => rest.map(opener), 'span');
    return element('li', '', element('b', '', whole(members.length)), element('span', '', cause), ...openers, more);
  });
  const [cause, { length }] = sorted[0];
  const hasStall = captures.some(({ explanation }) => explanation?.stall);
  return [
    lead('Causes', `In ${length} of ${captures.length}, the thread ${cause}.`, element('ul', 'causes', ...rows)),
    element('div', 'side', hasStall && button('primary', () => showOnlyStalls(store), 'Show only the stalls')),
  ];
}

/** @param {Store} store */
export function overview(store) {
  const { profile, state } = store;
  const clean = cleanView(profile, state.capture);
  const { measure } = clean;
  const tally = tallyOf(profile, clean);
  if (tally.samples === 0) {
    const reason = element('p', 'quiet', profile.emptyReason ?? '');
    return [lead('Summary', `There are no samples of ${measure.name}.`, reason)];
  }
  const hottest = [...tally.functionSelf.keys()]
    .filter((index) => tally.functionSamples[index] > 0)
    .sort((a, b) => tally.functionSelf[b] - tally.functionSelf[a])
    .slice(0, SHOWN_HOTTEST);
  const share = (/** @type {number} */ index) => percent(tally.functionSelf[index], tally.weight);
  const threads = profile.threads.filter((_, index) => tally.threadSamples[index] > 0);
  const threadCount = new Set(threads.map(({ capture, tid }) => `${capture} ${tid}`)).size;
  const processCount = new Set(threads.map(({ capture, pid }) => `${capture} ${pid}`)).size;
  const who = `${counted(threadCount, 'thread')} in ${counted(processCount, 'process', 'processes')}`;
  const sum = `${amount(tally.weight, measure)}${measure.isTime ? ` of ${measure.name}` : ''}`;
  const rows = hottest.map((index) => {
    const name = profile.functions.names[index];
    const search = titled(button('link', () => showStacksOf(store, name, null), functionName(name)), name);
    return element('li', '', element('b', '', share(index)), search);
  });
  return [
    lead(
      'Summary',
      `${counted(tally.samples, 'sample')} of ${who}.`,
      element('p', 'quiet', `They stand for ${sum}.`),
    ),
    element('div', 'side', element('h3', '', 'Hottest functions'), element('ol', 'hottest', ...rows)),
  ];
}
