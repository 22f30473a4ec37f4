// Starts the page.

import { showCode } from './tables/code.js';
import { fill, part } from './dom.js';
import { showFlameControls } from './flame/flame-controls.js';
import { showFlame } from './flame/flame.js';
import { linkStacks } from './data/stacks.js';
import { addressedView, mirrorInAddress } from './state/address.js';
import { createStore, measuresOf } from './state/store.js';
import { showSummary } from './summary/summary.js';
import { showFunctions } from './tables/functions.js';
import { showParties } from './tables/parties.js';
import { showTimeline } from './timeline/timeline.js';
import { showToolbar } from './toolbar.js';
import { unpack } from './data/unpack.js';

try {
  const { id, header, nodes, samples } = await unpack(part('data').textContent ?? '');
  const profile = { ...header, id, samples, stacks: linkStacks(header, nodes), measures: measuresOf(header) };
  const store = createStore(profile, addressedView(profile));
  // The charts measure their room, so it must be laid out first.
  part('page').hidden = false;
  part('samples').hidden = header.sampleCount === 0;
  fill(part('version'), header.version);
  for (const show of [showSummary, showToolbar, showTimeline, showFlameControls, showFlame, showFunctions, showCode]) {
    show(store);
  }
  showParties(store, 'process');
  showParties(store, 'thread');
  mirrorInAddress(store);
  part('loading').remove();
} catch (cause) {
  fill(part('loading'), `This page cannot be shown (${cause}). It may be damaged, or the browser may be from before 2023.`);
  throw cause;
}
