// Shares a function's weight out among its instructions and source lines.

/**
 * The function whose code holds most of this one's: itself, unless it was inlined.
 * @param {Store} store
 * @param {number} index
 */
export function holderOf({ profile: { stacks }, state: { tally } }, index) {
  /** @type {Map<number, number>} */
  const weights = new Map([[index, 0]]);
  for (let node = 1; node < stacks.parent.length; node++) {
    if (stacks.function[node] !== index) continue;
    let outer = node;
    while (stacks.isInlined[outer]) outer = stacks.parent[outer];
    weights.set(stacks.function[outer], (weights.get(stacks.function[outer]) ?? 0) + tally.total[node]);
  }
  return [...weights].sort((a, b) => b[1] - a[1])[0][0];
}

/**
 * For each row of a pane: the weight of its own code, and with all that it calls.
 * @param {Store} store
 * @param {Listing} listing
 * @param {number} count The rows.
 * @param {(instruction: number) => (number | null)[]} rowsOf Innermost first.
 */
export function hitsOf({ profile: { stacks }, state: { tally } }, listing, count, rowsOf) {
  const [self, total] = [new Float64Array(count), new Float64Array(count)];
  const rowsAt = (/** @type {number} */ node) =>
    stacks.function[node] === listing.function && stacks.instruction[node] > 0
      ? rowsOf(stacks.instruction[node] - 1)
      : [];
  const own = tally.self.slice();
  for (let node = own.length - 1; node > 0; node--) {
    if (stacks.isInlined[node]) own[stacks.parent[node]] += own[node];
    if (stacks.function[node] !== listing.function || tally.total[node] === 0) continue;
    const rows = new Set(rowsAt(node));
    const [innermost = null] = rows;
    if (innermost !== null) self[innermost] += own[node];
    // In a recursion, the outermost visit to a row has counted it all.
    for (let above = stacks.isFirstCall[node] ? 0 : stacks.parent[node]; above > 0; above = stacks.parent[above]) {
      rowsAt(above).forEach((row) => rows.delete(row));
    }
    for (const row of rows) if (row !== null) total[row] += tally.total[node];
  }
  return { self, total };
}
