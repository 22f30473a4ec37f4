// Paints the flame graph. A box's hue says whose code it is.

import { palette } from '../canvas.js';
import { originOf } from '../data/origins.js';

export const ROW_HEIGHT = 19;
const LEAST_LABEL = 36;
const LABEL_PADDING = 4;

/**
 * @param {Profile} profile
 * @param {Box} box
 */
export function boxName(profile, box) {
  return box.function === null ? 'all' : profile.functions.names[box.function];
}

/**
 * As much as fits. Parameters go first, then scopes from the outermost, then the name's end.
 * @param {string} name
 * @param {number} room In characters.
 */
function fitted(name, room) {
  if (name.length <= room) return name;
  let bare = name.replaceAll('(anonymous namespace)::', '');
  for (let before = ''; before !== bare; ) {
    before = bare;
    bare = bare.replace(/(?<=\w)<[^<>]*>/g, '');
  }
  bare = bare.replace(/(?<=\w)\(.*/, '');
  const scope = /^(\w+ )?[\w$]+(::|\.(?!so\b|\d))/;
  while (bare.length > room && scope.test(bare)) bare = bare.replace(scope, '');
  return bare.length <= room ? bare : `${bare.slice(0, room - 1)}…`;
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Profile} profile
 * @param {Placed[][]} rows Those in view.
 * @param {{matches: boolean[] | null, cursor: Box | null, ancestors: number}} look
 *   `ancestors` is how many of the rows lie above the zoomed box.
 */
export function paintBoxes(pen, profile, rows, { matches, cursor, ancestors }) {
  const colour = palette();
  pen.font = `11.5px ${colour('mono')}`;
  pen.textBaseline = 'middle';
  const letter = pen.measureText('m').width;
  rows.forEach((row, depth) => {
    const y = depth * ROW_HEIGHT;
    for (const { box, x, width } of row) {
      const isMatch = matches !== null && box.function !== null && matches[box.function];
      const strength = (matches && !isMatch) || depth < ancestors ? 0.4 : 1;
      const drawn = width > 3 ? width - 1 : width;
      // Neighbours of one origin differ a little.
      pen.globalAlpha = isMatch ? 1 : strength * (1 - 0.07 * ((box.function ?? 0) % 4));
      pen.fillStyle = colour(isMatch ? 'match' : originOf(profile, box.function));
      pen.fillRect(x, y, drawn, ROW_HEIGHT - 1);
      pen.globalAlpha = 1;
      if (width >= LEAST_LABEL) {
        const label = fitted(boxName(profile, box), Math.floor((drawn - 2 * LABEL_PADDING) / letter));
        pen.fillStyle = colour(isMatch ? 'on-match' : strength < 1 ? 'quiet' : 'text');
        pen.fillText(label, x + LABEL_PADDING, y + ROW_HEIGHT / 2, drawn - 2 * LABEL_PADDING);
      }
      if (box === cursor) {
        pen.strokeStyle = colour('text');
        pen.lineWidth = 1.5;
        pen.strokeRect(x + 0.75, y + 0.75, Math.max(1, drawn - 1.5), ROW_HEIGHT - 2.5);
      }
    }
  });
}
