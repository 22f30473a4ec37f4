// Sums the samples that pass a filter: one pass over the samples, and one over the stacks.

import { admits, isStalled, processParty, threadParty } from './parties.js';

/**
 * The time in which each thread's samples count. It is empty for a thread that is left out.
 * @param {Profile} profile
 * @param {Filter} filter
 */
function windows(profile, { capture, range, onlyStalls }) {
  const from = new Float64Array(profile.threads.length).fill(range?.from ?? -Infinity);
  const to = new Float64Array(profile.threads.length).fill(range?.to ?? Infinity);
  profile.threads.forEach((thread, index) => {
    const stall = isStalled(profile, thread) && profile.captures[thread.capture].explanation?.stall;
    if ((capture ?? thread.capture) !== thread.capture || (onlyStalls && !stall)) {
      from[index] = Infinity;
    } else if (onlyStalls && stall) {
      from[index] = Math.max(from[index], stall.from);
      to[index] = Math.min(to[index], stall.to);
    }
  });
  return { from, to };
}

/**
 * @param {Profile} profile
 * @param {Filter} filter
 * @returns {Tally}
 */
export function tallyOf(profile, filter) {
  const { samples, stacks, threads, functions } = profile;
  const { from, to } = windows(profile, filter);
  const isChosen = threads.map(
    (thread) =>
      admits(filter.process, processParty(profile, thread)) &&
      admits(filter.thread, threadParty(profile, thread)),
  );
  const { event } = filter.measure;
  // One sample may stand for a long sleep, of which only the part in range counts.
  const isSpan = event === null || profile.events[event].isSpan;

  const self = new Float64Array(profile.nodeCount);
  const functionSamples = new Float64Array(functions.names.length);
  const threadWeight = new Float64Array(threads.length);
  const threadSamples = new Float64Array(threads.length);
  let count = 0;
  for (let i = 0; i < profile.sampleCount; i++) {
    if (event !== null && samples.event[i] !== event) continue;
    const thread = samples.thread[i];
    const time = samples.time[i];
    let weight = samples.period[i];
    if (isSpan && samples.length[i] > 0) {
      const began = time - samples.length[i] / 1e6;
      const outside = Math.max(0, from[thread] - began) + Math.max(0, time - to[thread]);
      weight = samples.length[i] - outside * 1e6;
      if (weight <= 0) continue;
    } else if (event === null || time < from[thread] || time > to[thread]) {
      continue;
    }
    threadWeight[thread] += weight;
    threadSamples[thread]++;
    if (!isChosen[thread]) continue;
    self[samples.node[i]] += weight;
    functionSamples[stacks.function[samples.node[i]]]++;
    count++;
  }

  const total = self.slice();
  const functionSelf = new Float64Array(functions.names.length);
  const functionTotal = new Float64Array(functions.names.length);
  for (let node = profile.nodeCount - 1; node > 0; node--) {
    if (total[node] === 0) continue;
    total[stacks.parent[node]] += total[node];
    functionSelf[stacks.function[node]] += self[node];
    if (stacks.isFirstCall[node]) functionTotal[stacks.function[node]] += total[node];
  }
  const byFunction = { functionSelf, functionTotal, functionSamples };
  return { samples: count, weight: total[0], self, total, ...byFunction, threadWeight, threadSamples };
}
