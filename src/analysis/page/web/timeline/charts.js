// Draws the rows of the timeline.

import { palette, prepare } from '../canvas.js';
import { button, element, titled } from '../dom.js';
import { ACTIVITIES, duration, instant } from '../format.js';

const GAUGE_HEIGHT = 34;
const TICK_SPACING = 90;
export const SERIES_COLOURS = 8;

/**
 * Puts an element over a span of the view, and hides it if none of that is in view.
 * @template {HTMLElement} Kind
 * @param {Kind} target
 * @param {Span | null} span
 * @param {Span} view
 */
export function spread(target, span, view) {
  target.hidden = !span || span.to < view.from || span.from > view.to;
  if (!span) return target;
  const place = (/** @type {number} */ time) =>
    Math.min(100, Math.max(0, (100 * (time - view.from)) / (view.to - view.from)));
  target.style.left = `${place(span.from)}%`;
  target.style.width = `${place(span.to) - place(span.from)}%`;
  return target;
}

/**
 * @param {Span} view
 * @param {number} width
 */
export function ticks(view, width) {
  const least = ((view.to - view.from) * TICK_SPACING) / width;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const digits = Math.max(0, Math.ceil(3 - Math.log10(step) - 1e-9));
  const made = [];
  for (let index = Math.ceil(view.from / step); index * step < view.to - least / 2; index++) {
    const tick = element('span', 'tick', `${((index * step) / 1000).toFixed(digits)} s`);
    made.push(spread(tick, { from: index * step, to: index * step }, view));
  }
  return made;
}

/**
 * @param {Float32Array[]} bins By activity.
 * @param {number} full The value that fills the lane.
 * @param {number} height
 */
export function activityChart(bins, full, height) {
  const canvas = element('canvas', '');
  const width = bins[0].length;
  const pen = prepare(canvas, width, height);
  const colour = palette();
  const floor = new Float32Array(width).fill(height);
  // Running at the bottom, then the wait for a CPU, then sleep.
  for (const activity of [0, 2, 1].filter((index) => index < bins.length)) {
    pen.fillStyle = colour(ACTIVITIES[activity]);
    bins[activity].forEach((value, x) => {
      if (value === 0) return;
      const size = Math.min(floor[x], Math.max(1, (height * value) / full));
      floor[x] -= size;
      pen.fillRect(x, floor[x], 1, size);
    });
  }
  return canvas;
}

/**
 * @param {Gauge[]} gauges
 * @param {number[]} polls
 * @param {Span} scale The values at the bottom and at the top.
 * @param {Span} view
 * @param {number} width
 */
export function gaugeChart(gauges, polls, scale, view, width) {
  const canvas = element('canvas', '');
  const pen = prepare(canvas, width, GAUGE_HEIGHT);
  const colour = palette();
  const x = (/** @type {number} */ time) => ((time - view.from) * width) / (view.to - view.from);
  pen.lineWidth = 1.25;
  pen.lineJoin = 'round';
  gauges.forEach(({ firstPoll, values }, series) => {
    pen.strokeStyle = colour(`series-${series % SERIES_COLOURS}`);
    pen.beginPath();
    values.forEach((value, index) => {
      if (value === null) return;
      const poll = firstPoll + index;
      const y = 2 + (GAUGE_HEIGHT - 4) * (1 - (value - scale.from) / (scale.to - scale.from || 1));
      // A load or a rate is that since the poll before, so each value is drawn back to it.
      const start = poll > 0 ? x(polls[poll - 1]) : x(polls[0]) - 2;
      if ((values[index - 1] ?? null) === null) pen.moveTo(start, y);
      else pen.lineTo(start, y);
      pen.lineTo(x(polls[poll]), y);
    });
    pen.stroke();
  });
  return canvas;
}

/**
 * A mark that has a length selects it when pressed. Its name has the room up to the next.
 * @param {Store} store
 * @param {Mark[]} marks
 * @param {Span} view
 */
export function markButtons(store, marks, view) {
  const shown = marks.filter(({ from, to }) => to >= view.from && from <= view.to);
  return shown.flatMap(({ name, from, to }, index) => {
    const when = to > from ? `${duration(to - from)} from ${instant(from)}` : `at ${instant(from)}`;
    const select = () => to > from && store.set({ range: { from, to } });
    const mark = titled(button('mark', select), `${name}, ${when}`);
    const room = { from, to: shown[index + 1]?.from ?? view.to };
    return [spread(mark, { from, to }, view), spread(element('span', 'mark-name', name), room, view)];
  });
}
