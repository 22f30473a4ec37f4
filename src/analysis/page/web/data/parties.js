// Which threads count as one. Ids mean nothing from one capture to the next, so several merge by name.

/**
 * @param {Profile} profile
 * @param {Thread} thread
 * @returns {Party}
 */
export function processParty({ captures }, { pid, process }) {
  return { key: captures.length > 1 ? process : `${pid}\n${process}`, label: process };
}

/**
 * @param {Profile} profile
 * @param {Thread} thread
 * @returns {Party}
 */
export function threadParty(profile, thread) {
  const id = profile.captures.length > 1 ? '' : thread.tid;
  return { key: `${processParty(profile, thread).key}\n${id}\n${thread.name}`, label: thread.name };
}

/**
 * @param {Party | null} chosen
 * @param {Party} party
 */
export function admits(chosen, party) {
  return chosen === null || chosen.key === party.key;
}

/**
 * What a click on `party` chooses: it, or if it was chosen, nobody.
 * @param {Party | null} chosen
 * @param {Party} party
 */
export function toggled(chosen, party) {
  return chosen?.key === party.key ? null : party;
}

/**
 * @param {Profile} profile
 * @param {Thread} thread
 */
export function isStalled({ captures }, { capture, pid, tid }) {
  const { explanation } = captures[capture];
  return Boolean(explanation?.stall) && explanation?.pid === pid && explanation.tid === tid;
}
