// What the timeline and the flame graph share: sharp canvases in the theme's colours.

/**
 * Sizes and clears a canvas. Its units are then the page's pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function prepare(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

/** Looks up the style sheet's variables. */
export function palette() {
  const style = getComputedStyle(document.documentElement);
  /** @type {Map<string, string>} */
  const known = new Map();
  return (/** @type {string} */ name) => {
    if (!known.has(name)) known.set(name, style.getPropertyValue(`--${name}`));
    return known.get(name) ?? '';
  };
}

/**
 * Calls `redraw` when the element's width or the theme changes.
 * @param {HTMLElement} target
 * @param {() => void} redraw
 */
export function whenStale(target, redraw) {
  let width = target.clientWidth;
  new ResizeObserver(() => {
    if (width === target.clientWidth) return;
    width = target.clientWidth;
    requestAnimationFrame(redraw);
  }).observe(target);
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', redraw);
}
