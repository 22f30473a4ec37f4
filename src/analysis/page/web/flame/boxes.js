// The boxes of the flame graph. A box's children are found only when it is wide enough to show.

/** In pixels. */
const LEAST_BOX = 0.5;

/** @param {Store} store */
export function rootBox({ profile: { stacks }, state: { tally, focus, isBottomUp } }) {
  /** @type {Box} */
  const root = { function: focus, weight: 0, parent: null, nodes: [], weights: [] };
  const add = (/** @type {number} */ node, /** @type {number} */ weight) => {
    if (weight === 0) return;
    root.nodes.push(node);
    root.weights.push(weight);
    root.weight += weight;
  };
  if (focus === null && !isBottomUp) {
    add(0, tally.weight);
    return root;
  }
  for (let node = 1; node < stacks.parent.length; node++) {
    if (focus === null) add(node, tally.self[node]);
    else if (stacks.function[node] === focus && stacks.isFirstCall[node]) add(node, tally.total[node]);
  }
  return root;
}

/**
 * Its callees, or bottom-up its callers, heaviest first.
 * @param {Store} store
 * @param {Box} box
 */
export function childrenOf({ profile: { stacks }, state: { tally, isBottomUp } }, box) {
  if (box.children) return box.children;
  /** @type {Map<number, Box>} */
  const byFunction = new Map();
  const add = (/** @type {number} */ node, /** @type {number} */ weight) => {
    if (node === 0 || weight === 0) return;
    let child = byFunction.get(stacks.function[node]);
    if (!child) {
      child = { function: stacks.function[node], weight: 0, parent: box, nodes: [], weights: [] };
      byFunction.set(stacks.function[node], child);
    }
    child.nodes.push(node);
    if (isBottomUp) child.weights.push(weight);
    child.weight += weight;
  };
  box.nodes.forEach((node, index) => {
    if (isBottomUp) {
      // The root of all holds the leaves themselves.
      add(box.function === null ? node : stacks.parent[node], box.weights[index]);
      return;
    }
    for (let child = stacks.firstChild[node]; child !== 0; child = stacks.nextSibling[child]) {
      add(child, tally.total[child]);
    }
  });
  box.children = [...byFunction.values()].sort((a, b) => b.weight - a.weight);
  return box.children;
}

/**
 * From the root to the box.
 * @param {Box} box
 */
export function lineage(box) {
  const boxes = [box];
  for (let above = box.parent; above; above = above.parent) boxes.push(above);
  return boxes.reverse();
}

/**
 * The functions that lead from the root to the box.
 * @param {Box} box
 */
export function pathOf(box) {
  return lineage(box).slice(1).flatMap((step) => step.function ?? []);
}

/**
 * The box that a path leads to, or the last on the way that has any weight.
 * @param {Store} store
 * @param {Box} root
 * @param {number[]} path
 */
export function follow(store, root, path) {
  let box = root;
  for (const step of path) {
    const next = childrenOf(store, box).find((child) => child.function === step);
    if (!next) break;
    box = next;
  }
  return box;
}

/**
 * The widest box of a matching function, however narrow that is.
 * @param {Store} store
 * @param {Box} root
 * @param {boolean[]} matches
 */
export function widestMatch(store, root, matches) {
  /** @type {Box | null} */
  let widest = null;
  const pending = [root];
  for (let box; (box = pending.pop()); ) {
    if (box.weight <= (widest?.weight ?? 0)) continue;
    if (box.function !== null && matches[box.function]) widest = box;
    else childrenOf(store, box).toReversed().forEach((child) => pending.push(child));
  }
  return widest;
}

/**
 * The graph's rows. `zoomed` and its ancestors fill the width.
 * @param {Store} store
 * @param {Box} zoomed
 * @param {number} width
 * @returns {Placed[][]}
 */
export function layOut(store, zoomed, width) {
  const rows = lineage(zoomed).map((box) => [{ box, x: 0, width }]);
  for (;;) {
    const row = [];
    for (const above of rows[rows.length - 1]) {
      let { x } = above;
      for (const box of childrenOf(store, above.box)) {
        const size = (width * box.weight) / zoomed.weight;
        if (size < LEAST_BOX) break;
        row.push({ box, x, width: size });
        x += size;
      }
    }
    if (row.length === 0) return rows;
    rows.push(row);
  }
}
