// The top of the page: the capture's facts, and its explanation or a plain summary.

import { element, fill, part } from '../dom.js';
import { counted, duration } from '../format.js';
import { explained } from './explanation.js';
import { showOmissions } from './omissions.js';
import { causes, overview } from './overview.js';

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
