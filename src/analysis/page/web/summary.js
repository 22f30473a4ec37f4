// The top of the page: the explanation or a plain summary, and what the captures lack.

import { button, element, fill, part, swatch, titled } from './dom.js';
import { ACTIVITIES, ACTIVITY_NAMES, amount, counted, duration, fileName, percent, whole } from './format.js';
import { threadParty } from './data/parties.js';
import { UNFILTERED } from './data/store.js';
import { tallyOf } from './data/tally.js';

/** The end of a call path says most. */
const SHOWN_FRAMES = 10;
const SHOWN_CAPTURES = 3;
const SHOWN_NOTES = 4;
const SHOWN_HOTTEST = 5;
/** So small a share is stated without a warning's colour. */
const FEW_TRUNCATED = 0.01;

/** @param {Store} store */
export function showSummary(store) {
  const { profile, state } = store;
  showOmissions(profile);
  store.watch(['capture'], () => {
    const capture = state.capture === null ? null : profile.captures[state.capture];
    const name = capture?.name ?? counted(profile.captures.length, 'capture');
    document.title = `${name} · profiler`;
    fill(part('title'), name);
    const fact = (/** @type {[string, string]} */ [label, value]) =>
      element('div', '', element('dt', '', label), element('dd', '', value));
    fill(part('facts'), ...(capture ? factsOf(capture) : []).map(fact));

    const isExplained = profile.captures.some(({ explanation }) => explanation);
    if (capture?.explanation) fill(part('summary'), ...explained(store, capture, capture.explanation));
    else if (!capture && isExplained) fill(part('summary'), ...causes(store));
    else fill(part('summary'), ...overview(store));
    const stalled = capture ? [capture] : profile.captures;
    part('summary').classList.toggle('stalled', stalled.some((it) => it.explanation?.stall));
  });
}

/**
 * @param {Capture} capture
 * @returns {[string, string][]}
 */
function factsOf({ recorded, length, facts }) {
  /** @type {[string, string][]} */
  const known = [['Length', duration(length)], ...facts];
  if (recorded === null) return known;
  const date = new Date(1000 * recorded).toISOString().replace(/T(.{8}).*/, ' $1 UTC');
  return [['Recorded', date], ...known];
}

/** @param {Profile} profile */
function showOmissions({ lostSamples, truncatedStacks, sampleCount, notes }) {
  const lost = `${counted(lostSamples, 'sample')} lost in recording`;
  const truncated = `${counted(truncatedStacks, 'stack')} truncated`;
  const items = notes.map((note) => element('li', '', note));
  const rest = items.splice(SHOWN_NOTES);
  const more = element('summary', '', counted(rest.length, 'more note'));
  fill(
    part('omissions'),
    element('p', '', `${lost}, ${truncated}.`),
    items.length > 0 && element('ul', '', ...items),
    rest.length > 0 && element('details', '', more, element('ul', '', ...rest)),
  );
  const matters = lostSamples + notes.length > 0 || truncatedStacks > FEW_TRUNCATED * sampleCount;
  part('omissions').classList.toggle('warning', matters);
}

/**
 * @param {string} kicker
 * @param {string} headline
 * @param {(Node | false)[]} rest
 */
function lead(kicker, headline, ...rest) {
  return element('div', 'lead', element('p', 'kicker', kicker), element('h2', '', headline), ...rest);
}

/**
 * @param {Store} store
 * @param {string} search
 */
function searchFor(store, search) {
  store.set({ search });
  part('flame').scrollIntoView({ block: 'nearest' });
}

/**
 * A stall may be spent off a CPU, where only the wall clock shows it.
 * @param {Store} store
 */
function stallMeasure({ profile, state }) {
  return profile.measures.find(({ event }) => event === null) ?? state.measure;
}

/**
 * @param {Store} store
 * @param {CallPath} path
 */
function callPath(store, path) {
  const steps = path.slice(-SHOWN_FRAMES).map(({ name, isCause }) => {
    const step = button(isCause ? 'step cause' : 'step', () => searchFor(store, name), name);
    return element('li', '', titled(step, `Search for ${name}`));
  });
  if (path.length > SHOWN_FRAMES) steps.unshift(element('li', '', '…'));
  return steps.length > 0 && element('ol', 'path', ...steps);
}

/**
 * Narrows every view to what one thread did in the stall.
 * @param {Store} store
 * @param {Span | null} stall
 * @param {{pid: number, tid: number, path: CallPath}} link
 */
function showInStall(store, stall, { pid, tid, path }) {
  const { profile, state } = store;
  const found = profile.threads.findLast((it) => it.capture === state.capture && it.pid === pid && it.tid === tid);
  const thread = found ? threadParty(profile, found) : null;
  const cause = profile.functions.names.indexOf(path.find(({ isCause }) => isCause)?.name ?? '');
  const picked = cause < 0 ? null : cause;
  store.set({ ...UNFILTERED, range: stall, thread, picked, measure: stallMeasure(store) });
}

/**
 * @param {Store} store
 * @param {Explanation} explanation
 */
function chainOfWaits(store, { chain, stall }) {
  const links = chain.map((link) => {
    const show = titled(button('link', () => showInStall(store, stall, link), link.who), 'Show its stacks in the stall');
    const who = link.tid === 0 ? element('b', '', link.who) : show;
    const words = element('p', '', who, ` ${link.deed}, ${duration(link.millis)}`);
    return element('li', '', words, callPath(store, link.path));
  });
  return element('ol', 'chain', ...links);
}

/**
 * @param {Store} store
 * @param {Capture} capture
 * @param {Explanation} explanation
 */
function explained(store, { trigger }, explanation) {
  const { verdict, path, chain, evidence, states, stall } = explanation;
  const showStall = () => showInStall(store, stall, explanation);
  const words = lead(
    trigger ?? 'Explanation',
    `${verdict}.`,
    chain.length > 1 ? chainOfWaits(store, explanation) : callPath(store, path),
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

/** @param {Store} store */
function causes(store) {
  const { captures } = store.profile;
  /** @type {Map<string, number[]>} */
  const groups = new Map();
  captures.forEach(({ explanation }, capture) => {
    if (explanation) groups.set(explanation.cause, [...(groups.get(explanation.cause) ?? []), capture]);
  });
  const sorted = [...groups].sort((a, b) => b[1].length - a[1].length);
  const opener = (/** @type {number} */ capture) => {
    const { name, explanation } = captures[capture];
    const open = button('link', () => store.set({ ...UNFILTERED, capture }), fileName(name));
    return titled(open, `${name}: ${explanation?.verdict}`);
  };
  const rows = sorted.map(([cause, members]) => {
    const openers = members.slice(0, SHOWN_CAPTURES).map(opener);
    const more = members.length > SHOWN_CAPTURES && '…';
    return element('li', '', element('b', '', whole(members.length)), element('span', '', cause), ...openers, more);
  });
  const [cause, { length }] = sorted[0];
  const showStalls = () => store.set({ ...UNFILTERED, onlyStalls: true, measure: stallMeasure(store) });
  const hasStall = captures.some(({ explanation }) => explanation?.stall);
  return [
    lead('Causes', `In ${length} of ${captures.length}, the thread ${cause}.`, element('ul', 'causes', ...rows)),
    element('div', 'side', hasStall && button('primary', showStalls, 'Show only the stalls')),
  ];
}

/** @param {Store} store */
function overview(store) {
  const { profile, state } = store;
  const measure = profile.measures[profile.firstEvent];
  const tally = tallyOf(profile, { ...UNFILTERED, capture: state.capture, measure });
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
    const search = titled(button('link', () => searchFor(store, name), name), name);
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
