// A function's name, in parts that give way in turn: its package, then its class, its method last.

import { element } from './dom.js';

/**
 * Where each scope of a name ends, and where its parameters begin.
 * @param {string} name
 */
function scopeEnds(name) {
  const ends = [0, 0];
  let depth = 0;
  for (const { 0: token, index } of name.matchAll(/\(anonymous namespace\)|::|\.(?!so\b|\d)|[<>(]/g)) {
    if (token === '<' || token === '>') depth += token === '<' ? 1 : -1;
    else if (depth === 0 && token === '(') return { ends, parameters: index };
    else if (depth === 0 && token.length <= 2) ends.push(index + token.length);
  }
  return { ends, parameters: name.length };
}

/** @param {string} name */
export function functionName(name) {
  const { ends, parameters } = scopeEnds(name);
  const [outer, inner] = ends.slice(-2);
  const yielding = (/** @type {string} */ text) => text !== '' && element('span', 'yields', text);
  const method = element('span', 'stays', name.slice(inner, parameters));
  const core = element('span', 'stays parted', yielding(name.slice(outer, inner)), method);
  return element('span', 'parted', yielding(name.slice(0, outer)), core, yielding(name.slice(parameters)));
}
