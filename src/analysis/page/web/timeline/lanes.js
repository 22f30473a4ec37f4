// Sorts samples into the timeline's lanes and pixels.

import { ACTIVITIES, fileName } from '../format.js';
import { admits, isStalled, processParty, threadParty, toggled } from '../data/parties.js';

/**
 * For each thread, the time that it ran, or where that is unknown, its samples.
 * @param {Profile} profile
 */
export function busyness({ samples, threads, events, sampleCount }) {
  const busy = new Float64Array(threads.length);
  for (let i = 0; i < sampleCount; i++) {
    if (events[samples.event[i]].activity === 'running') busy[samples.thread[i]] += samples.length[i] || 1;
  }
  return busy;
}

/**
 * One capture's threads, the stalled one first and then the busiest; or else the captures.
 * @param {Store} store
 * @param {Float64Array} busy
 * @returns {(Omit<Lane, 'bins' | 'hasTime' | 'isTall'> & {threads: number[]})[]}
 */
export function laneOwners({ profile, state }, busy) {
  const admitted = [...profile.threads.keys()].filter((index) =>
    admits(state.process, processParty(profile, profile.threads[index])),
  );
  if (state.capture === null) {
    const owners = profile.captures.map(({ name, explanation }, capture) => ({
      label: fileName(name),
      detail: '',
      title: name,
      choice: { capture },
      isChosen: false,
      stall: explanation?.stall ?? null,
      threads: /** @type {number[]} */ ([]),
    }));
    admitted.forEach((index) => owners[profile.threads[index].capture].threads.push(index));
    return owners;
  }
  const rank = (/** @type {number} */ index) => Number(isStalled(profile, profile.threads[index]));
  return admitted
    .filter((index) => profile.threads[index].capture === state.capture)
    .sort((a, b) => rank(b) - rank(a) || busy[b] - busy[a])
    .map((index) => {
      const party = threadParty(profile, profile.threads[index]);
      return {
        label: party.label,
        detail: String(profile.threads[index].tid),
        title: `${party.label} in ${profile.threads[index].process}`,
        choice: { thread: toggled(state.thread, party) },
        isChosen: state.thread?.key === party.key,
        stall: null,
        threads: [index],
      };
    });
}

/**
 * Each group's activity in each of `width` pixels, as a multiple of the pixel's time. A group whose
 * samples stand for no known time gets the chosen event's weight instead.
 * @param {Store} store
 * @param {number[][]} groups Of threads.
 * @param {Span} view
 * @param {number} width
 */
export function binned({ profile, state }, groups, view, width) {
  const { samples } = profile;
  const groupOf = new Int32Array(profile.threads.length).fill(-1);
  groups.forEach((threads, group) => threads.forEach((thread) => (groupOf[thread] = group)));
  const activityOf = profile.events.map(({ activity }) => ACTIVITIES.indexOf(activity));
  const rows = groups.map(() => ({
    times: ACTIVITIES.map(() => new Float32Array(width)),
    weights: new Float32Array(width),
    hasTime: false,
  }));
  const scale = width / (view.to - view.from);
  for (let i = 0; i < profile.sampleCount; i++) {
    const group = groupOf[samples.thread[i]];
    if (group < 0) continue;
    const row = rows[group];
    const end = (samples.time[i] - view.from) * scale;
    if (samples.length[i] > 0) {
      row.hasTime = true;
      const bins = row.times[activityOf[samples.event[i]]];
      const start = Math.max(0, end - (samples.length[i] / 1e6) * scale);
      for (let x = Math.floor(start); x < end && x < width; x++) {
        bins[x] += Math.min(end, x + 1) - Math.max(start, x);
      }
    } else if (samples.event[i] === state.measure.event && end >= 0 && end <= width) {
      row.weights[Math.min(width - 1, Math.floor(end))] += samples.period[i];
    }
  }
  return rows.map(({ times, weights, hasTime }) => ({ bins: hasTime ? times : [weights], hasTime }));
}
