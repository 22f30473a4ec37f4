// Selects a range of time, by dragging over the timeline or by typing its ends.

import { spread } from './charts.js';
import { fill, find, part } from '../dom.js';
import { duration, instant } from '../format.js';

/** A shorter drag, in pixels, is a click. */
const LEAST_DRAG = 3;

/**
 * Returns the function that redraws the selection.
 * @param {Store} store
 * @param {() => Span} viewOf The time in view.
 * @param {() => number} lengthOf All the time that there is.
 */
export function selectRanges(store, viewOf, lengthOf) {
  const ends = [find('from', HTMLInputElement), find('to', HTMLInputElement)];
  const show = (range = store.state.range) => {
    const view = viewOf();
    spread(part('range'), range, view);
    fill(part('range-length'), range && duration(range.to - range.from));
    spread(part('before-range'), range && { from: -Infinity, to: range.from }, view);
    spread(part('after-range'), range && { from: range.to, to: Infinity }, view);
    ends[0].value = ((range?.from ?? 0) / 1000).toFixed(3);
    ends[1].value = ((range?.to ?? lengthOf()) / 1000).toFixed(3);
    complain(null);
  };
  const complain = (/** @type {string | null} */ fault) => {
    fill(part('range-fault'), fault);
    ends.forEach((end) => (end.ariaInvalid = String(fault !== null)));
  };

  // On the way from one range to another the ends may cross, so what was typed stays as it is.
  const takeTyped = () => {
    const from = Math.max(0, 1000 * ends[0].valueAsNumber || 0);
    const to = ends[1].value === '' ? lengthOf() : 1000 * ends[1].valueAsNumber;
    if (from >= lengthOf()) return complain(`Not applied: the recording ends at ${instant(lengthOf())}.`);
    if (from >= to) return complain('Not applied: the end must be after the start.');
    store.set({ range: { from, to: Math.min(to, lengthOf()) } });
    return show();
  };
  ends.forEach((end) => end.addEventListener('change', takeTyped));

  const tracks = part('tracks');
  const timeAt = (/** @type {number} */ x) => {
    const { left, width } = part('overlay').getBoundingClientRect();
    const { from, to } = viewOf();
    return from + Math.min(1, Math.max(0, (x - left) / width)) * (to - from);
  };
  /** @type {number | null} */
  let anchor = null;
  const dragged = (/** @type {PointerEvent} */ { clientX }) => {
    if (anchor === null || Math.abs(clientX - anchor) < LEAST_DRAG) return null;
    return { from: timeAt(Math.min(anchor, clientX)), to: timeAt(Math.max(anchor, clientX)) };
  };
  tracks.addEventListener('pointerdown', (pointer) => {
    const target = /** @type {Element} */ (pointer.target);
    if (pointer.button !== 0 || !target.closest('.track') || target.closest('button')) return;
    anchor = pointer.clientX;
    tracks.setPointerCapture(pointer.pointerId);
  });
  tracks.addEventListener('pointermove', (pointer) => anchor !== null && show(dragged(pointer)));
  tracks.addEventListener('pointerup', (pointer) => {
    if (anchor === null) return;
    const range = dragged(pointer);
    store.set({ range: range && range.from < range.to ? range : null });
  });
  tracks.addEventListener('lostpointercapture', () => {
    anchor = null;
    show();
  });
  return () => show();
}
