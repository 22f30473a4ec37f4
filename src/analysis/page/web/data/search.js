// Finds functions by a piece of their name, or by their image's file name.

import { fileName } from '../format.js';

/**
 * Whether each function matches, or null with nothing to look for. Case does not matter.
 * @param {Profile} profile
 * @param {string} search
 */
export function matchesOf({ functions, images }, search) {
  const wanted = search.trim().toLowerCase();
  if (!wanted) return null;
  const inImage = images.map((image) => fileName(image).toLowerCase() === wanted);
  return functions.names.map(
    (name, index) => inImage[functions.images[index]] || name.toLowerCase().includes(wanted),
  );
}

/**
 * The weight of the stacks that hold a match.
 * @param {Stacks} stacks
 * @param {Tally} tally
 * @param {boolean[]} matches
 */
export function matchedWeight(stacks, tally, matches) {
  const isUnderMatch = new Uint8Array(stacks.parent.length);
  let weight = 0;
  for (let node = 1; node < isUnderMatch.length; node++) {
    if (!isUnderMatch[stacks.parent[node]] && !matches[stacks.function[node]]) continue;
    isUnderMatch[node] = 1;
    weight += tally.self[node];
  }
  return weight;
}
