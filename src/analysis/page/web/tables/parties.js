// The tables of processes and of threads.

import { fill, part } from '../dom.js';
import { amount, whole } from '../format.js';
import { admits, processParty, threadParty, toggled } from '../data/parties.js';
import { createTable, shareCell } from './table.js';

/** @typedef {{party: Party, thread: Thread, weight: number, samples: number, all: number}} PartyRow */

/**
 * Each table obeys the other's choice. It keeps its own other rows, so that its choice can move.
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
  const show = createTable(store, part(`${kind}-table`), columns.filter((column) => column !== false), {
    name: kind,
    firstRows: 8,
    isChosen: ({ party }) => party.key === state[kind]?.key,
    choose: ({ party }) => store.set({ thread: null, [kind]: toggled(state[kind], party) }),
  });
  store.watch(['tally', 'orders'], () => {
    const { threadWeight, threadSamples } = state.tally;
    /** @type {Map<string, PartyRow>} */
    const rows = new Map();
    let all = 0;
    profile.threads.forEach((thread, index) => {
      const parties = { process: processParty(profile, thread), thread: threadParty(profile, thread) };
      const other = isThread ? 'process' : 'thread';
      if (threadSamples[index] === 0 || !admits(state[other], parties[other])) return;
      const party = parties[kind];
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
