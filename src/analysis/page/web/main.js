// Starts the page.

import { showCode } from './tables/code.js';
import { fill, part } from './dom.js';
import { showFlameControls } from './flame/flame-controls.js';
import { showFlame } from './flame/flame.js';
import { linkStacks } from './data/stacks.js';
import { createStore, measuresOf } from './data/store.js';
import { showSummary } from './summary.js';
import { showFunctions, showParties } from './tables/tables.js';
import { showTimeline } from './timeline/timeline.js';
import { showToolbar } from './toolbar.js';
import { unpack } from './data/unpack.js';

try {
  const { header, nodes, samples } = await unpack(part('data').textContent ?? '');
  const store = createStore({ ...header, samples, stacks: linkStacks(header, nodes), measures: measuresOf(header) });
  // The charts measure their room, so it must be laid out first.
  part('page').hidden = false;
  part('samples').hidden = header.sampleCount === 0;
  fill(part('version'), header.version);
  for (const show of [showSummary, showToolbar, showTimeline, showFlameControls, showFlame, showFunctions, showCode]) {
    show(store);
  }
  showParties(store, 'process');
  showParties(store, 'thread');
  part('loading').remove();
} catch (cause) {
  fill(part('loading'), `This page cannot be shown (${cause}). It may be cut short, or the browser may be from before 2023.`);
  throw cause;
}
