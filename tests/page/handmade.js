// Writes small perf.data files, of kinds that cannot be recorded on demand.

import { Buffer } from 'node:buffer';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { scratch } from './captures.js';

/** IP, TID, TIME, PERIOD and IDENTIFIER. */
const SAMPLE_TYPE = 0x1_0107;
const [META_INFO, MANIFEST] = [129, 200];
const HEADER_BYTES = 104;
const ATTRIBUTE_BYTES = 64;

const words = (...values) => Buffer.from(BigUint64Array.from(values, BigInt).buffer);
const pair = (low, high) => BigInt(low) | (BigInt(high) << 32n);
const varint = (value) => (value < 128 ? [value] : [128 + (value % 128), ...varint(Math.floor(value / 128))]);
const nanos = (millis) => Math.round(1e6 * millis);

/** A manifest that has only `start.monotonic_ns` and `duration_ns`. */
function manifestOf({ from, to }) {
  const start = [1 << 3, ...varint(nanos(from))];
  return Buffer.from([(10 << 3) | 2, start.length, ...start, 11 << 3, ...varint(nanos(to - from))]);
}

/** Times are in milliseconds. With `recorded` it is profilerd's, and otherwise simpleperf's. */
export function writeHandmade(name, { events, samples, metadata = {}, recorded }) {
  const sampleRecord = ({ event, tid, time, period }) => words(pair(9, 2 | (48 << 16)), event + 1, 0x1000, pair(10, tid), nanos(time), nanos(period));
  const data = Buffer.concat(samples.toSorted((a, b) => a.time - b.time).map(sampleRecord));
  const notes = { event_type_info: events.map((event) => `${event},1,0`).join('\n'), ...metadata };
  const features = new Map([[META_INFO, Buffer.from(`${Object.entries(notes).flat().join('\0')}\0`)]]);
  if (recorded) features.set(MANIFEST, manifestOf(recorded));

  const ids = words(...events.map((_, index) => index + 1));
  const attribute = (_, index) => words(pair(1, ATTRIBUTE_BYTES), 0, 1000, SAMPLE_TYPE, 0, 0, 0, 0, HEADER_BYTES + 8 * index, 8);
  const attributes = Buffer.concat(events.map(attribute));
  const dataAt = HEADER_BYTES + ids.length + attributes.length;
  const mask = Buffer.alloc(32);
  let payloadAt = dataAt + data.length + 16 * features.size;
  const sections = [...features].map(([bit, payload]) => {
    mask[bit >> 3] |= 1 << bit % 8;
    payloadAt += payload.length;
    return words(payloadAt - payload.length, payload.length);
  });
  const header = words(HEADER_BYTES, ATTRIBUTE_BYTES + 16, HEADER_BYTES + ids.length, attributes.length, dataAt, data.length, 0, 0);
  writeFileSync(join(scratch, name), Buffer.concat([Buffer.from('PERFILE2'), header, mask, ids, attributes, data, ...sections, ...features.values()]));
  return name;
}
