// The tables of functions, processes and threads.

import { element, fill, part, titled } from '../dom.js';
import { amount, fileName, imageOf, whole } from '../format.js';
import { admits, processParty, threadParty, toggled } from '../data/parties.js';
import { matchesOf } from '../data/search.js';
import { createTable, shareCell } from './table.js';

/** @typedef {{party: Party, thread: Thread, weight: number, samples: number, all: number}} PartyRow */

/** @param {Store} store */
export function showFunctions(store) {
  const { profile, state } = store;
  const { names } = profile.functions;
  /**
   * @param {string} title
   * @param {string} hint
   * @param {'functionSelf' | 'functionTotal'} key
   * @returns {Column<number>}
   */
  const shares = (title, hint, key) => ({
    title,
    hint,
    style: 'share',
    value: (index) => state.tally[key][index],
    cell: (index) => shareCell(state.tally[key][index], state.tally.weight, amount(state.tally[key][index], state.measure)),
  });
  /** @type {Column<number>[]} */
  const columns = [
    shares('Self', 'In the function itself', 'functionSelf'),
    shares('Total', 'In the function and all that it calls', 'functionTotal'),
    {
      title: 'Samples',
      hint: 'The samples behind Self',
      style: 'number',
      value: (index) => state.tally.functionSamples[index],
      cell: (index) => whole(state.tally.functionSamples[index]),
    },
    { title: 'Function', style: 'name', value: (index) => names[index], cell: (index) => names[index] },
    {
      title: 'Image',
      style: 'detail',
      value: (index) => fileName(imageOf(profile, index)),
      cell: (index) => titled(element('span', '', fileName(imageOf(profile, index))), imageOf(profile, index)),
    },
  ];
  const show = createTable(part('functions'), columns, {
    firstRows: 15,
    isChosen: (index) => index === state.picked,
    choose: (picked) => {
      store.set({ picked });
      part('code').scrollIntoView({ block: 'nearest' });
    },
  });
  store.watch(['tally', 'search', 'picked'], () => {
    const { functionTotal, functionSamples, samples } = state.tally;
    const matches = matchesOf(profile, state.search);
    const isSeen = (/** @type {number} */ index) => functionTotal[index] + functionSamples[index] > 0;
    const rows = [...names.keys()].filter((index) => isSeen(index) && (matches?.[index] ?? true));
    rows.sort((a, b) => functionTotal[b] - functionTotal[a]);
    fill(part('function-count'), whole(rows.length), matches && ` matching “${state.search.trim()}”`);
    show(rows, samples > 0 ? 'No function matches the search.' : undefined);
  });
}

/**
 * A table keeps its other rows when one is chosen, so that the choice can move.
 * @param {Store} store
 * @param {'process' | 'thread'} kind
 */
export function showParties(store, kind) {
  const { profile, state } = store;
  const isThread = kind === 'thread';
  const name = (/** @type {PartyRow} */ { party }) => party.label;
  const id = (/** @type {PartyRow} */ { thread }) => (isThread ? thread.tid : thread.pid);
  const owner = (/** @type {PartyRow} */ { thread }) => thread.process;
  /** @type {(Column<PartyRow> | false)[]} */
  const columns = [
    {
      title: 'Share',
      style: 'share',
      value: ({ weight }) => weight,
      cell: ({ weight, all }) => shareCell(weight, all, amount(weight, state.measure)),
    },
    { title: 'Samples', style: 'number', value: ({ samples }) => samples, cell: ({ samples }) => whole(samples) },
    { title: isThread ? 'Thread' : 'Process', style: 'name', value: name, cell: name },
    isThread && { title: 'Process', style: 'detail', value: owner, cell: owner },
    profile.captures.length === 1 && {
      title: isThread ? 'TID' : 'PID',
      style: 'number',
      value: id,
      cell: (row) => String(id(row)),
    },
  ];
  const show = createTable(part(`${kind}-table`), columns.filter((column) => column !== false), {
    firstRows: 8,
    isChosen: ({ party }) => party.key === state[kind]?.key,
    choose: ({ party }) => store.set({ thread: null, [kind]: toggled(state[kind], party) }),
  });
  store.watch(['tally'], () => {
    const { threadWeight, threadSamples } = state.tally;
    /** @type {Map<string, PartyRow>} */
    const rows = new Map();
    let all = 0;
    profile.threads.forEach((thread, index) => {
      const process = processParty(profile, thread);
      if (threadSamples[index] === 0 || (isThread && !admits(state.process, process))) return;
      const party = isThread ? threadParty(profile, thread) : process;
      const row = rows.get(party.key) ?? { party, thread, weight: 0, samples: 0, all: 0 };
      row.weight += threadWeight[index];
      row.samples += threadSamples[index];
      all += threadWeight[index];
      rows.set(party.key, row);
    });
    fill(part(`${kind}-count`), whole(rows.size));
    show([...rows.values()].map((row) => ({ ...row, all })));
  });
}
