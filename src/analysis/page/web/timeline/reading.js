// Tells what a track shows at one moment, under the pointer or where the arrow keys lead.

import { element, hideTooltip, tooltip } from '../dom.js';
import { instant } from '../format.js';

/** In parts of the track's width. */
const READING_STEPS = new Map([
  ['ArrowRight', 0.005],
  ['ArrowLeft', -0.005],
  ['PageUp', 0.1],
  ['PageDown', -0.1],
  ['End', 1],
  ['Home', -1],
]);

/**
 * @param {HTMLElement} track
 * @param {string} name
 * @param {Span} view
 * @param {(time: number, x: number) => (Node | string)[]} describe
 */
export function offerReadings(track, name, view, describe) {
  const needle = track.appendChild(element('div', 'needle'));
  /** @param {number} part Of the track's width. */
  const read = (part) => {
    const { left, top, width } = track.getBoundingClientRect();
    const time = view.from + part * (view.to - view.from);
    const x = Math.max(0, Math.min(Math.floor(part * width), Math.round(width) - 1));
    const lines = [element('b', '', instant(time)), ...describe(time, x).map((line) => element('div', '', line))];
    tooltip({ clientX: left + x, clientY: top + 12 }, ...lines);
    return lines.map((line) => line.textContent).join(', ');
  };
  const withinTrack = (/** @type {number} */ part) => Math.min(1, Math.max(0, part));
  track.addEventListener('pointermove', ({ clientX }) => {
    const { left, width } = track.getBoundingClientRect();
    read(withinTrack((clientX - left) / width));
  });

  let place = 0;
  const moveBy = (/** @type {number} */ step) => {
    place = withinTrack(place + step);
    needle.style.left = `${100 * place}%`;
    Object.assign(track, { ariaValueNow: (100 * place).toFixed(1), ariaValueText: read(place) });
  };
  Object.assign(track, { tabIndex: 0, role: 'slider', ariaLabel: `${name}, over time`, ariaValueNow: '0' });
  track.addEventListener('focus', () => track.matches(':focus-visible') && moveBy(0));
  track.addEventListener('keydown', (press) => {
    const step = READING_STEPS.get(press.key);
    if (step === undefined || press.altKey) return;
    press.preventDefault();
    moveBy(step);
  });
  for (const leaving of ['pointerleave', 'blur']) track.addEventListener(leaving, hideTooltip);
}
