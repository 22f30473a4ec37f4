// Whose code a function is.

import { imageOf } from '../format.js';

export const ORIGINS = { own: 'Own native code', java: 'Java', system: 'System', kernel: 'Kernel' };
/** Compiled Java of the app and of its libraries may share an image, so its package tells. */
const LIBRARY_PACKAGE = /^(\S+ )?L?(javax?|jdk|sun|androidx?|com.android.(internal|org|okhttp|icu)|libcore|dalvik|kotlinx?)[./]/;
const RUNTIME_IMAGE = /\/(boot[^/]*|framework\.jar|linker(64)?|app_process\d*|libjvm\.so)$|^\/apex\/com\.android\.(art|runtime)/;

/**
 * @param {Profile} profile
 * @param {number | null} index A function's.
 * @returns {keyof ORIGINS | 'unknown'}
 */
export function originOf(profile, index) {
  const image = index === null ? '[unknown]' : imageOf(profile, index);
  if (image === '[unknown]' || image === '[truncated]') return 'unknown';
  if (/^\[kernel|\.ko$/.test(image)) return 'kernel';
  if (/\.(v?dex|odex|oat|jar|apk|art)$|\bjit\b|_jit_|dalvik/i.test(image)) return 'java';
  const isInstalled = /^(\[vdso|\/(system|apex|vendor|usr\/lib|lib)\w*\/)/.test(image);
  return isInstalled && !/\/(bin|app|priv-app)\/(?!linker|app_process)/.test(image) ? 'system' : 'own';
}

/**
 * For each function, whether it is the program's own: not the kernel's, the runtime's or the platform's.
 * @param {Profile} profile
 */
export function ownership(profile) {
  return profile.functions.names.map(
    (name, index) =>
      ['own', 'java'].includes(originOf(profile, index)) &&
      !RUNTIME_IMAGE.test(imageOf(profile, index)) &&
      !LIBRARY_PACKAGE.test(name),
  );
}

/**
 * By function: the weight of the stacks in which it is the innermost of the program's own.
 * @param {Profile} profile
 * @param {Tally} tally
 * @param {boolean[]} isOwn
 */
export function innermostOwn({ stacks, nodeCount }, tally, isOwn) {
  const weights = new Float64Array(isOwn.length);
  const owner = new Int32Array(nodeCount).fill(-1);
  for (let node = 1; node < nodeCount; node++) {
    owner[node] = isOwn[stacks.function[node]] ? stacks.function[node] : owner[stacks.parent[node]];
    if (owner[node] >= 0) weights[owner[node]] += tally.self[node];
  }
  return weights;
}
