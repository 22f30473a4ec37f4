// Builds elements. A string is only ever set as text, and the page's policy forbids anything else.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string | null | false)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  fill(made, ...children);
  return made;
}

/**
 * @param {Element} parent
 * @param {(Node | string | null | false)[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => child !== null && child !== false));
}

/**
 * @param {string} className
 * @param {() => void} act
 * @param {(Node | string | null | false)[]} children
 */
export function button(className, act, ...children) {
  const made = element('button', className, ...children);
  made.addEventListener('click', act);
  return made;
}

/**
 * @template {HTMLElement} Kind
 * @param {Kind} target
 * @param {string} title
 */
export function titled(target, title) {
  target.title = title;
  return target;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {string} id */
export function part(id) {
  return find(id, HTMLElement);
}

/**
 * Replaces what is in `parent`, and gives the keyboard's focus to the button that took its place.
 * @param {Element} parent
 * @param {() => void} rebuild
 * @param {HTMLElement} [heir] Gets the focus if no button is left.
 */
export function keepingFocus(parent, rebuild, heir) {
  const buttons = () => [...parent.querySelectorAll('button')];
  const place = buttons().findIndex((candidate) => candidate === document.activeElement);
  rebuild();
  if (place >= 0) (buttons()[place] ?? buttons().at(-1) ?? heir)?.focus({ preventScroll: true });
}

/**
 * @param {string} className Its colour.
 * @param {string} text
 */
export function swatch(className, text) {
  return element('span', 'key', element('i', className), text);
}

/**
 * Shows the page's one tooltip beside the pointer, if there is anything to show.
 * @param {{clientX: number, clientY: number}} pointer
 * @param {Node[]} lines
 */
export function tooltip(pointer, ...lines) {
  const tip = part('tooltip');
  tip.hidden = lines.length === 0;
  fill(tip, ...lines);
  const { clientWidth, clientHeight } = document.documentElement;
  const below = pointer.clientY + 18;
  const top = below + tip.offsetHeight < clientHeight ? below : below - tip.offsetHeight - 30;
  const left = Math.min(pointer.clientX + 12, clientWidth - tip.offsetWidth - 8);
  tip.style.translate = `${Math.max(0, left)}px ${Math.max(0, top)}px`;
}

export function hideTooltip() {
  tooltip({ clientX: 0, clientY: 0 });
}
