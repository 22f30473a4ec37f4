// The rows of the timeline: a label, a chart, and what hovering over the chart says.

import { SERIES_COLOURS, activityChart, gaugeChart, markButtons, spread } from './charts.js';
import { button, element, swatch, titled } from '../dom.js';
import { ACTIVITIES, ACTIVITY_NAMES, amount, percent, rough } from '../format.js';
import { offerReadings } from './reading.js';

const LANE_HEIGHT = 20;
const TALL_LANE_HEIGHT = 40;
/** @type {Map<string, string>} */
const GROUP_TITLES = new Map([
  ['cpu_load', 'CPU load'],
  ['cpu_frequency', 'CPU frequency'],
  ['gpu_load', 'GPU load'],
  ['gpu_frequency', 'GPU frequency'],
  ['memory', 'Memory'],
  ['disk', 'Disk'],
  ['pressure', 'Pressure'],
  ['temperature', 'Temperature'],
  ['voltage', 'Voltage'],
  ['current', 'Current'],
]);

/**
 * @param {string} name
 * @param {string} detail
 */
function caption(name, detail, title = name) {
  return [titled(element('span', '', name), title), element('small', '', detail)];
}

/**
 * @param {HTMLElement} label
 * @param {Node[]} contents
 * @param {Span} view
 * @param {(time: number, x: number) => (Node | string)[]} [describe]
 */
function timelineRow(label, contents, view, describe) {
  const track = element('div', 'track');
  contents.forEach((content) => track.append(content));
  if (describe) offerReadings(track, label.firstChild?.textContent ?? '', view, describe);
  return element('div', 'row', label, track);
}

/** @param {Float32Array} values */
export function peak(values) {
  return values.reduce((a, b) => Math.max(a, b), 0);
}

/**
 * @param {Store} store
 * @param {Pick<Lane, 'bins' | 'hasTime'>} all
 * @param {Span} view
 */
export function overviewRow({ state }, { bins: [values], hasTime }, view) {
  const full = hasTime ? Math.max(1, peak(values)) : peak(values);
  const label = element('div', 'label', ...caption('All threads', hasTime ? `0–${full.toFixed(1)} CPUs` : ''));
  return timelineRow(label, [activityChart([values], full, TALL_LANE_HEIGHT)], view, (_, x) => [
    hasTime ? `${values[x].toFixed(2)} CPUs busy` : amount(values[x], state.measure),
  ]);
}

/**
 * @param {Store} store
 * @param {Lane} lane
 * @param {number} full The value that fills it.
 * @param {Span} view
 */
export function laneRow(store, lane, full, view) {
  const { label, detail, title, choice, isChosen, stall, bins, hasTime, isTall } = lane;
  const choose = button('label', () => store.set(choice), ...caption(label, detail, title));
  choose.setAttribute('aria-pressed', String(isChosen));
  const chart = activityChart(bins, full, isTall ? TALL_LANE_HEIGHT : LANE_HEIGHT);
  const contents = [chart, spread(element('div', 'stall'), stall, view)];
  const row = timelineRow(choose, contents, view, (_, x) => {
    if (!hasTime) return [title, amount(bins[0][x], store.state.measure)];
    const seen = [...bins.keys()].filter((index) => bins[index][x] > 0);
    return [title, ...seen.map((i) => swatch(ACTIVITIES[i], `${ACTIVITY_NAMES[i]} ${percent(bins[i][x], 1)}`))];
  });
  row.classList.toggle('faded', store.state.thread !== null && store.state.capture !== null && !isChosen);
  return row;
}

/**
 * @param {Store} store
 * @param {Capture} capture
 * @param {Span} view
 */
export function markRows(store, capture, view) {
  return [...new Set(capture.marks.map(({ kind }) => kind))].sort().reverse().map((kind) => {
    const marks = capture.marks.filter((mark) => mark.kind === kind);
    const label = element('div', 'label', ...caption(kind, String(marks.length)));
    const row = timelineRow(label, markButtons(store, marks, view), view);
    row.dataset.kind = kind;
    return row;
  });
}

/**
 * @param {Capture} capture
 * @param {Span} view
 * @param {number} width
 */
export function gaugeRows({ gauges: all, polls }, view, width) {
  const chartOf = (/** @type {Gauge} */ { group, unit }) => `${group}\n${unit}`;
  return [...new Set(all.map(chartOf))].map((chart) => {
    const gauges = all.filter((gauge) => chartOf(gauge) === chart);
    const { group, unit } = gauges[0];
    const known = gauges.flatMap(({ values }) => values.filter((value) => value !== null));
    const least = known.reduce((a, b) => Math.min(a, b), known[0] ?? 0);
    const most = known.reduce((a, b) => Math.max(a, b), known[0] ?? 0);
    // These move little, and far from zero.
    const from = ['temperature', 'voltage'].includes(group) ? least : Math.min(0, least);
    const scale = { from, to: group.endsWith('_load') ? 100 : most };
    const shownUnit = unit === 'C' ? '°C' : unit;
    const extent = `${rough(scale.from)}–${rough(scale.to)} ${shownUnit}`;
    const label = element('div', 'label gauge', ...caption(GROUP_TITLES.get(group) ?? group, extent));
    return timelineRow(label, [gaugeChart(gauges, polls, scale, view, width)], view, (time) => {
      const poll = polls.findIndex((polled) => polled >= time);
      return gauges.map(({ name, firstPoll, values }, series) => {
        const value = values[poll - firstPoll] ?? null;
        const reading = value === null ? 'not read' : `${rough(value)} ${shownUnit}`;
        return swatch(`series-${series % SERIES_COLOURS}`, `${name}: ${reading}`);
      });
    });
  });
}
