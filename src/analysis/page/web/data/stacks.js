// Links the prefix tree of stacks downwards, and finds its recursion.

/**
 * @param {Header} header
 * @param {Nodes} nodes
 * @returns {Stacks}
 */
export function linkStacks(header, nodes) {
  const firstChild = new Uint32Array(header.nodeCount);
  const nextSibling = new Uint32Array(header.nodeCount);
  for (let node = header.nodeCount - 1; node > 0; node--) {
    nextSibling[node] = firstChild[nodes.parent[node]];
    firstChild[nodes.parent[node]] = node;
  }

  const isFirstCall = new Uint8Array(header.nodeCount);
  const openCalls = new Uint32Array(header.functions.names.length);
  for (let node = firstChild[0]; node !== 0; ) {
    if (openCalls[nodes.function[node]]++ === 0) isFirstCall[node] = 1;
    let next = firstChild[node];
    for (; next === 0 && node !== 0; node = nodes.parent[node]) {
      openCalls[nodes.function[node]]--;
      next = nextSibling[node];
    }
    node = next;
  }
  return { ...nodes, firstChild, nextSibling, isFirstCall };
}
