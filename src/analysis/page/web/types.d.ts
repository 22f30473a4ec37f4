// What `profiler html` puts in the page, and what the page makes of it. Times are milliseconds
// from the start of their capture. Every string is printable, but may look like markup.

interface Span {
  from: number;
  to: number;
}

type Activity = 'running' | 'asleep' | 'runnable' | 'waking';

/** From the root. */
type CallPath = { name: string; isCause: boolean }[];

/** What one thread did for a part of a stall. */
interface Link {
  pid: number;
  tid: number;
  who: string;
  deed: string;
  millis: number;
  path: CallPath;
}

interface Explanation {
  verdict: string;
  /** The same for every capture that has this cause. */
  cause: string;
  /** Null where none was found. */
  stall: Span | null;
  pid: number;
  tid: number;
  path: CallPath;
  /** From the stalled thread to the one to blame. */
  chain: Link[];
  evidence: string[];
  /** Running, asleep and runnable. Null without off-CPU samples. */
  states: { inStall: number[]; normalShares: number[] } | null;
}

interface Gauge {
  name: string;
  group: string;
  unit: string;
  firstPoll: number;
  values: (number | null)[];
}

interface Mark extends Span {
  name: string;
  kind: string;
}

interface Capture {
  name: string;
  length: number;
  sampleCount: number;
  /** In seconds since 1970. */
  recorded: number | null;
  trigger: string | null;
  facts: [string, string][];
  explanation: Explanation | null;
  /** In the order of their starts. */
  marks: Mark[];
  polls: number[];
  gauges: Gauge[];
}

interface Thread {
  capture: number;
  pid: number;
  tid: number;
  name: string;
  process: string;
}

interface Listing {
  function: number;
  /** Why a part is missing. */
  note: string | null;
  lines: { file: string; number: number; text: string }[];
  /** An instruction's `lines` are its own, and then those of the inlined calls that lead to it. */
  instructions: { address: string; text: string; lines: (number | null)[]; followsGap: boolean }[];
}

interface Header {
  version: string;
  lostSamples: number;
  truncatedStacks: number;
  notes: string[];
  emptyReason: string | null;
  captures: Capture[];
  /** Of a span, a range keeps only the part inside it. */
  events: { name: string; activity: Activity; isTime: boolean; isSpan: boolean }[];
  /** Null for the wall clock. */
  firstEvent: number | null;
  threads: Thread[];
  images: string[];
  functions: { names: string[]; images: number[] };
  listings: Listing[];
  nodeCount: number;
  sampleCount: number;
}

/** A prefix tree. Node 0 is the root, and a parent comes before its children. */
interface Nodes {
  parent: Uint32Array;
  function: Uint32Array;
  isInlined: Uint8Array;
  /** In its function's listing, counted from 1; or 0. */
  instruction: Uint32Array;
}

interface Samples {
  time: Float64Array;
  thread: Uint32Array;
  event: Uint32Array;
  node: Uint32Array;
  period: Float64Array;
  /** The nanoseconds, up to its time, that its thread spent in its event's activity; or 0. */
  length: Float64Array;
}

interface Stacks extends Nodes {
  firstChild: Uint32Array;
  nextSibling: Uint32Array;
  /** Whether no ancestor has the same function: recursion counts once. */
  isFirstCall: Uint8Array;
}

/** An event, or with `event` null, the wall clock. */
interface Measure {
  name: string;
  event: number | null;
  isTime: boolean;
}

interface Profile extends Header {
  /** Tells this page's data from another's. */
  id: string;
  stacks: Stacks;
  samples: Samples;
  measures: Measure[];
}

/** The threads that share a row of a table. */
interface Party {
  key: string;
  label: string;
}

interface Filter {
  measure: Measure;
  /** Null for all of several. */
  capture: number | null;
  range: Span | null;
  /** Keeps each capture's stalled thread, in its stall. */
  onlyStalls: boolean;
  process: Party | null;
  thread: Party | null;
}

interface Tally {
  samples: number;
  weight: number;
  /** By node. */
  self: Float64Array;
  total: Float64Array;
  /** By function. */
  functionSelf: Float64Array;
  functionTotal: Float64Array;
  functionSamples: Float64Array;
  /** By thread, whichever thread or process is chosen. */
  threadWeight: Float64Array;
  threadSamples: Float64Array;
}

/** All that the reader has chosen. The address mirrors it. */
interface View extends Filter {
  /** The time that the timeline shows. Null for all of it. */
  timeZoom: Span | null;
  /** The function at which the flame graph starts. */
  focus: number | null;
  isBottomUp: boolean;
  /** The functions that lead from the flame graph's root to the box that fills its width. */
  zoom: number[];
  search: string;
  onlyOwn: boolean;
  /** The function whose code is shown. */
  picked: number | null;
  /** By table, the column that it is sorted by: counted from 1, and negative if reversed. */
  orders: Record<string, number>;
}

interface State extends View {
  tally: Tally;
}

interface Store {
  profile: Profile;
  state: State;
  set(change: Partial<View>): void;
  /** Calls now, and whenever one of the keys changes. */
  watch(keys: (keyof State)[], show: () => void): void;
}

/** A box of the flame graph: the nodes that one path of functions reaches. */
interface Box {
  /** Null for the root of all. */
  function: number | null;
  weight: number;
  parent: Box | null;
  nodes: number[];
  /** Bottom-up: the weight that reached each of the nodes. */
  weights: number[];
  children?: Box[];
}

interface Placed {
  box: Box;
  x: number;
  width: number;
}

interface Column<Row> {
  title: string;
  hint?: string;
  /** What it sorts by. Numbers sort largest first. */
  value(row: Row): number | string;
  cell(row: Row): Node | string;
  style: 'name' | 'detail' | 'number' | 'share';
}

interface Lane {
  label: string;
  detail: string;
  title: string;
  /** What a click on its label does. */
  choice: Partial<View>;
  isChosen: boolean;
  /** Of a capture's own lane. */
  stall: Span | null;
  /** For each pixel, the time running, asleep and runnable; or where unknown, the weight. */
  bins: Float32Array[];
  hasTime: boolean;
  isTall: boolean;
}
