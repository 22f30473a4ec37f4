// What the kinds of summary share.

import { button, element, titled } from '../dom.js';

/**
 * @param {string} kicker
 * @param {string} headline
 * @param {(Node | false)[]} rest
 */
export function lead(kicker, headline, ...rest) {
  return element('div', 'lead', element('p', 'kicker', kicker), element('h2', '', headline), ...rest);
}

/**
 * A "…" that gives its place to what it stands for.
 * @param {string} title
 * @param {() => HTMLElement[]} rest
 * @param {'li' | 'span'} tag
 */
export function ellipsis(title, rest, tag) {
  const expand = () => {
    const shown = rest();
    holder.replaceWith(...shown);
    (shown[0].querySelector('button') ?? shown[0]).focus();
  };
  const dots = titled(button('step', expand, '…'), title);
  dots.ariaLabel = title;
  const holder = element(tag, '', dots);
  return holder;
}
