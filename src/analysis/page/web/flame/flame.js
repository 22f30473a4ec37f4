// The flame graph: zooming, pointing and the keyboard.

import { follow, layOut, lineage, pathOf, rootBox } from './boxes.js';
import { prepare, whenStale } from '../canvas.js';
import { element, fill, find, hideTooltip, part, tooltip } from '../dom.js';
import { amount, imageOf, percent } from '../format.js';
import { ROW_HEIGHT, boxName, paintBoxes } from './paint.js';
import { matchesOf } from '../data/search.js';

/** The graph's window leaves rows of narrower boxes, in pixels, to be scrolled to. */
const LEAST_LEGIBLE = 12;
const SPARE_ROWS = 2;

/**
 * @param {Store} store
 * @param {Box} box
 */
function describeBox({ profile, state: { tally, measure } }, box) {
  const share = `${percent(box.weight, tally.weight)} · ${amount(box.weight, measure)}`;
  const isInlined = box.function !== null && box.nodes.every((node) => profile.stacks.isInlined[node]);
  const image = box.function === null ? '' : imageOf(profile, box.function);
  return [
    element('b', '', share),
    element('code', '', boxName(profile, box)),
    element('span', 'quiet', isInlined ? `inlined, ${image}` : image),
  ];
}

/**
 * Where an arrow key leads, if anywhere.
 * @param {Placed[][]} rows
 * @param {Box} box
 * @param {string} key
 */
function neighbour(rows, box, key) {
  const depth = lineage(box).length - 1;
  if (key === 'ArrowUp') return box.parent;
  if (key === 'ArrowDown') return rows[depth + 1]?.find((below) => below.box.parent === box)?.box;
  const row = rows[depth] ?? [];
  return row[row.findIndex((placed) => placed.box === box) + (key === 'ArrowLeft' ? -1 : 1)]?.box;
}

/** @param {Store} store */
export function showFlame(store) {
  const { profile, state } = store;
  const [scroller, canvas] = [part('flame'), find('flame-canvas', HTMLCanvasElement)];
  let root = rootBox(store);
  let [zoomed, cursor] = [root, root];
  /** @type {Placed[][]} */
  let rows = [];
  /** @type {boolean[] | null} */
  let matches = null;

  // The canvas is only as tall as its window, however deep the stacks are.
  const paint = () => {
    hideTooltip();
    const pen = prepare(canvas, scroller.clientWidth, scroller.clientHeight);
    const first = Math.floor(scroller.scrollTop / ROW_HEIGHT);
    const inView = rows.slice(first, first + 2 + scroller.clientHeight / ROW_HEIGHT);
    pen.translate(0, first * ROW_HEIGHT - scroller.scrollTop);
    const ancestors = lineage(zoomed).length - 1 - first;
    const isMarked = cursor !== root || scroller.matches(':focus-visible');
    paintBoxes(pen, profile, inView, { matches, cursor: isMarked ? cursor : null, ancestors });
  };
  const point = (/** @type {Box} */ box) => {
    cursor = box;
    fill(part('flame-status'), ...(root.weight > 0 ? describeBox(store, box) : []));
    paint();
  };
  const scrollTo = (/** @type {Box} */ box, spareRows = 0) => {
    const bottom = lineage(box).length * ROW_HEIGHT;
    const spare = spareRows * ROW_HEIGHT;
    const least = Math.max(scroller.scrollTop, bottom + spare - scroller.clientHeight);
    scroller.scrollTop = Math.min(least, bottom - spare - ROW_HEIGHT);
  };
  const arrange = () => {
    zoomed = follow(store, root, state.zoom);
    scroller.hidden = root.weight === 0;
    part('flame-empty').hidden = root.weight > 0;
    part('zoom-lost').hidden = root.weight === 0 || pathOf(zoomed).length === state.zoom.length;
    rows = root.weight > 0 ? layOut(store, zoomed, scroller.clientWidth) : [];
    // It never shrinks, or a click in a table would move that table from under the pointer.
    const legible = rows.filter((row) => row.some(({ width }) => width >= LEAST_LEGIBLE)).length;
    scroller.style.height = `${Math.max(scroller.clientHeight, (legible + SPARE_ROWS) * ROW_HEIGHT)}px`;
    part('flame-extent').style.height = `${rows.length * ROW_HEIGHT}px`;
  };
  /** Goes to the widest match that is drawn, or else to the zoomed box. */
  const settle = () => {
    const below = rows.slice(lineage(zoomed).length - 1).flat();
    const found = below.filter(({ box }) => box.function !== null && matches?.[box.function]);
    const { box } = found.sort((a, b) => b.width - a.width)[0] ?? { box: zoomed };
    if (found.length > 0) scroller.style.height = `${Math.max(scroller.clientHeight, (lineage(box).length + SPARE_ROWS) * ROW_HEIGHT)}px`;
    scrollTo(box, SPARE_ROWS);
    point(box);
  };
  const choose = (/** @type {Box} */ box) => store.set({ zoom: pathOf(box), picked: box.function ?? state.picked });

  const boxAt = (/** @type {MouseEvent} */ { offsetX, offsetY }) => {
    const row = rows[Math.floor((offsetY + scroller.scrollTop) / ROW_HEIGHT)];
    return row?.find(({ x, width }) => x <= offsetX && offsetX < x + width)?.box;
  };
  canvas.addEventListener('pointermove', (pointer) => {
    const box = boxAt(pointer);
    canvas.style.cursor = box ? 'pointer' : '';
    tooltip(pointer, ...(box ? describeBox(store, box) : []));
  });
  canvas.addEventListener('pointerleave', hideTooltip);
  canvas.addEventListener('click', (pointer) => {
    const box = boxAt(pointer);
    if (box) choose(box);
  });
  scroller.addEventListener('keydown', (press) => {
    if (press.key === 'Enter') {
      choose(cursor);
    } else if (press.key === 'Escape') {
      store.set({ zoom: [] });
    } else if (press.key.startsWith('Arrow') && !press.altKey) {
      press.preventDefault();
      const box = neighbour(rows, cursor, press.key) ?? cursor;
      scrollTo(box);
      point(box);
    }
  });
  for (const change of ['scroll', 'focus', 'blur']) scroller.addEventListener(change, paint);

  store.watch(['tally', 'focus', 'isBottomUp'], () => (root = rootBox(store)));
  store.watch(['tally', 'focus', 'isBottomUp', 'zoom'], arrange);
  store.watch(['tally', 'focus', 'isBottomUp', 'zoom', 'search'], () => {
    matches = matchesOf(profile, state.search);
    settle();
  });
  whenStale(scroller, () => {
    arrange();
    paint();
  });
}
