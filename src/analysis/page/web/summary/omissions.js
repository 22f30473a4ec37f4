// What the captures lack. Only what may change a conclusion looks like a warning.

import { element, fill, part } from '../dom.js';
import { counted } from '../format.js';

const SHOWN_NOTES = 4;
const FEW_TRUNCATED = 0.01;

/** @param {Profile} profile */
export function showOmissions({ lostSamples, truncatedStacks, sampleCount, notes }) {
  const counts = [
    { text: `${counted(lostSamples, 'sample')} lost in recording.`, matters: lostSamples > 0 },
    { text: `${counted(truncatedStacks, 'stack')} truncated.`, matters: truncatedStacks > FEW_TRUNCATED * sampleCount },
  ];
  const line = (/** @type {boolean} */ matters) => {
    const texts = counts.filter((count) => count.matters === matters).map(({ text }) => text);
    return texts.length > 0 && element('p', '', texts.join(' '));
  };
  const items = notes.map((note) => element('li', '', note));
  const rest = items.splice(SHOWN_NOTES);
  const more = element('summary', '', counted(rest.length, 'more note'));
  const warning = element(
    'div',
    'warning',
    line(true),
    items.length > 0 && element('ul', '', ...items),
    rest.length > 0 && element('details', '', more, element('ul', '', ...rest)),
  );
  fill(part('omissions'), warning.hasChildNodes() && warning, line(false));
}
