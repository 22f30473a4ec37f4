// Numbers and names in words.

const WHOLE = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat('en-US', { notation: 'compact', maximumSignificantDigits: 3 });

/** @type {Activity[]} */
export const ACTIVITIES = ['running', 'asleep', 'runnable'];
export const ACTIVITY_NAMES = ['Running', 'Asleep', 'Waiting for a CPU'];

/** @param {number} value */
export function whole(value) {
  return WHOLE.format(value);
}

/** @param {number} value */
export function rough(value) {
  return Math.abs(value) >= 100 ? whole(value) : ROUGH.format(value);
}

/**
 * @param {number} count
 * @param {string} one
 */
export function counted(count, one, many = `${one}s`) {
  return `${whole(count)} ${count === 1 ? one : many}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms >= 1000) return `${rough(ms / 1000)} s`;
  return ms >= 1 || ms === 0 ? `${rough(ms)} ms` : `${rough(ms * 1000)} µs`;
}

/** @param {number} ms */
export function instant(ms) {
  return `${(ms / 1000).toFixed(3)} s`;
}

/**
 * @param {number} share
 * @param {number} all
 */
export function percent(share, all) {
  return `${(all > 0 ? (100 * share) / all : 0).toFixed(1)}%`;
}

/**
 * @param {number} weight
 * @param {Measure} measure
 */
export function amount(weight, measure) {
  return measure.isTime ? duration(weight / 1e6) : `${COMPACT.format(weight)} ${measure.name}`;
}

/** @param {string} path */
export function fileName(path) {
  return path.slice(path.lastIndexOf('/') + 1) || path;
}

/**
 * @param {Profile} profile
 * @param {number} index A function's.
 */
export function imageOf(profile, index) {
  return profile.images[profile.functions.images[index]];
}
