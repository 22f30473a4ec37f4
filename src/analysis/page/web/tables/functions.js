// The table of functions: all of them, or only the program's own.

import { element, fill, part, titled } from '../dom.js';
import { amount, fileName, imageOf, whole } from '../format.js';
import { functionName } from '../names.js';
import { innermostOwn, ownership } from '../data/origins.js';
import { matchesOf } from '../data/search.js';
import { createTable, shareCell } from './table.js';

/**
 * @param {Store} store
 * @param {() => Float64Array} withLibraries
 */
function functionColumns({ profile, state }, withLibraries) {
  const { names } = profile.functions;
  /** @type {(title: string, hint: string, weights: () => Float64Array) => Column<number>} */
  const shares = (title, hint, weights) => ({
    title,
    hint,
    style: 'share',
    value: (index) => weights()[index],
    cell: (index) => shareCell(weights()[index], state.tally.weight, amount(weights()[index], state.measure)),
  });
  /** @type {Column<number>[]} */
  const common = [
    shares('Total', 'In the function and all that it calls', () => state.tally.functionTotal),
    {
      title: 'Samples',
      hint: 'The samples in the function itself',
      style: 'number',
      value: (index) => state.tally.functionSamples[index],
      cell: (index) => whole(state.tally.functionSamples[index]),
    },
    { title: 'Function', style: 'name', value: (index) => names[index], cell: (index) => functionName(names[index]) },
    {
      title: 'Image',
      style: 'detail',
      value: (index) => fileName(imageOf(profile, index)),
      cell: (index) => titled(element('span', '', fileName(imageOf(profile, index))), imageOf(profile, index)),
    },
  ];
  return {
    all: [shares('Self', 'In the function itself', () => state.tally.functionSelf), ...common],
    own: [shares('With libs', 'In the function, and in the library and kernel code that it calls', withLibraries), ...common],
  };
}

/** @param {Store} store */
export function showFunctions(store) {
  const { profile, state } = store;
  /** @type {boolean[] | undefined} */
  let isOwn;
  let withLibraries = new Float64Array();
  const columns = functionColumns(store, () => withLibraries);
  const table = (/** @type {'all' | 'own'} */ name) =>
    createTable(store, part('functions'), columns[name], {
      name,
      firstRows: 15,
      isChosen: (index) => index === state.picked,
      choose: (picked) => {
        store.set({ picked });
        part('code').scrollIntoView({ block: 'nearest' });
      },
    });
  const [showAll, showOwn] = [table('all'), table('own')];
  part('only-own').addEventListener('click', () => store.set({ onlyOwn: !state.onlyOwn }));

  store.watch(['tally', 'search', 'picked', 'onlyOwn', 'orders'], () => {
    const { functionTotal, functionSamples, samples } = state.tally;
    const matches = matchesOf(profile, state.search);
    const isListed = state.onlyOwn ? (isOwn ??= ownership(profile)) : null;
    if (isListed) withLibraries = innermostOwn(profile, state.tally, isListed);
    const isSeen = (/** @type {number} */ index) => functionTotal[index] + functionSamples[index] > 0;
    const rows = [...functionTotal.keys()].filter((index) => isSeen(index) && (matches?.[index] ?? true) && (isListed?.[index] ?? true));
    rows.sort((a, b) => functionTotal[b] - functionTotal[a]);
    part('only-own').setAttribute('aria-pressed', String(state.onlyOwn));
    fill(part('function-count'), whole(rows.length), matches && ` matching “${state.search.trim()}”`);
    const lack = matches ? 'No function matches the search.' : 'No stack has a function of the program’s own.';
    (state.onlyOwn ? showOwn : showAll)(rows, samples > 0 ? lack : undefined);
  });
}
