// The timeline: which rows it has, and which time is in view.

import { whenStale } from '../canvas.js';
import { spread, ticks } from './charts.js';
import { button, element, fill, find, keepingFocus, part, swatch } from '../dom.js';
import { ACTIVITIES, ACTIVITY_NAMES, duration, whole } from '../format.js';
import { binned, busyness, laneOwners } from './lanes.js';
import { selectRanges } from './range.js';
import { gaugeRows, laneRow, markRows, overviewRow, peak } from './rows.js';

const FIRST_LANES = 6;
const MORE_LANES = 40;
/** Samples are timed to the microsecond. */
const LEAST_VIEW_MS = 0.01;

/** @param {Store} store */
export function showTimeline(store) {
  const { profile, state } = store;
  const busy = busyness(profile);
  const longest = profile.captures.reduce((most, { length }) => Math.max(most, length), 0);
  const captureOf = () => (state.capture === null ? null : profile.captures[state.capture]);
  const lengthOf = () => Math.max(LEAST_VIEW_MS, captureOf()?.length ?? longest);
  let laneCount = FIRST_LANES;
  const viewOf = () => state.timeZoom ?? { from: 0, to: lengthOf() };
  const showRange = selectRanges(store, viewOf, lengthOf);

  const draw = () => {
    const [view, capture] = [viewOf(), captureOf()];
    const width = Math.max(1, part('overlay').clientWidth);
    const owners = laneOwners(store, busy);
    // A thread that was chosen in the table gets a lane, however idle it was.
    const shown = owners.filter(({ isChosen }, index) => index < laneCount || isChosen).slice(0, 2 * laneCount);
    const lanes = binned(store, shown.map(({ threads }) => threads), view, width);
    const weights = lanes.filter(({ hasTime }) => !hasTime).map(({ bins }) => peak(bins[0]));
    const laneRows = lanes.map((lane, index) => {
      // A whole capture may keep many CPUs busy, and its sleeping threads say little.
      const bins = capture ? lane.bins : lane.bins.slice(0, 1);
      const fullTime = capture ? 1 : Math.max(1, peak(bins[0]));
      const full = lane.hasTime ? fullTime : Math.max(...weights);
      const isTall = shown.length === 1 || (capture !== null && index === 0 && Boolean(capture.explanation));
      return laneRow(store, { ...shown[index], ...lane, bins, isTall }, full, view);
    });
    const showMore = () => {
      laneCount += MORE_LANES;
      draw();
    };
    const hidden = owners.length - shown.length;
    const more = hidden > 0 && element('div', 'row', button('label link', showMore, `${whole(hidden)} more…`));
    const all = [owners.flatMap(({ threads }) => threads)];
    const overview = capture && owners.length > 1 && overviewRow(store, binned(store, all, view, width)[0], view);

    fill(part('ticks'), ...ticks(view, width));
    keepingFocus(part('lanes'), () => fill(part('lanes'), overview, ...laneRows, more));
    keepingFocus(part('marks'), () => fill(part('marks'), ...(capture ? markRows(store, capture, view) : [])));
    fill(part('gauges'), ...(capture ? gaugeRows(capture, view, width) : []));
    const stall = capture?.explanation?.stall ?? null;
    spread(part('stall'), stall, view);
    fill(part('stall-length'), stall && `Stall ${duration(stall.to - stall.from)}`);
    part('tracks').classList.toggle('has-stall', stall !== null);
    showZoom();
  };

  const [zoomIn, zoomOut] = [find('zoom-in', HTMLButtonElement), find('zoom-out', HTMLButtonElement)];
  const showZoom = () => {
    zoomIn.disabled = state.range === null;
    zoomOut.disabled = state.timeZoom === null;
    showRange();
  };
  zoomIn.addEventListener('click', () => {
    const { from, to } = state.range ?? viewOf();
    const margin = Math.max(LEAST_VIEW_MS, (to - from) / 10);
    store.set({ timeZoom: { from: Math.max(0, from - margin), to: Math.min(lengthOf(), to + margin) } });
  });
  zoomOut.addEventListener('click', () => store.set({ timeZoom: null }));

  const seen = ACTIVITIES.filter((activity) => profile.events.some((it) => it.activity === activity));
  const keys = seen.map((activity) => swatch(activity, ACTIVITY_NAMES[ACTIVITIES.indexOf(activity)]));
  if (keys.length > 1) fill(part('activity-legend'), ...keys);
  store.watch(['capture'], () => (part('activity-legend').hidden = state.capture === null));
  store.watch(['capture', 'measure', 'process', 'thread', 'timeZoom'], draw);
  store.watch(['range'], showZoom);
  whenStale(part('tracks'), draw);
}
