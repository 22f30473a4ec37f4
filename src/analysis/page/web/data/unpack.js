// Reads what pack.rs wrote: gzip, in base64, of a line of JSON and then columns of varints.

/**
 * @param {string} base64
 * @returns {Promise<{id: string, header: Header, nodes: Nodes, samples: Samples}>}
 */
export async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream('gzip'));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());

  let at = bytes.indexOf(10) + 1;
  /** @type {Header} */
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, at)));
  /**
   * @template {Uint8Array | Uint32Array | Float64Array} Values
   * @param {Values} values
   */
  const column = (values) => {
    for (let i = 0; i < values.length; i++) {
      let value = 0;
      // Shifts would stop at 32 bits.
      for (let scale = 1, byte = 128; byte >= 128; scale *= 128) {
        byte = bytes[at++];
        value += (byte & 127) * scale;
      }
      values[i] = value;
    }
    return values;
  };

  const { nodeCount, sampleCount } = header;
  const nodes = {
    parent: column(new Uint32Array(nodeCount)).map((distance, node) => node - distance),
    function: column(new Uint32Array(nodeCount)),
    isInlined: column(new Uint8Array(nodeCount)),
    instruction: column(new Uint32Array(nodeCount)),
  };
  const time = column(new Float64Array(sampleCount));
  let sample = 0;
  for (const capture of header.captures) {
    for (let i = 0, micros = 0; i < capture.sampleCount; i++, sample++) {
      micros += time[sample];
      time[sample] = micros / 1000;
    }
  }
  const samples = {
    time,
    thread: column(new Uint32Array(sampleCount)),
    event: column(new Uint32Array(sampleCount)),
    node: column(new Uint32Array(sampleCount)),
    period: column(new Float64Array(sampleCount)),
    length: column(new Float64Array(sampleCount)),
  };
  // gzip ends with its contents' checksum and length.
  const id = new DataView(packed.buffer).getUint32(packed.length - 8).toString(36);
  return { id, header, nodes, samples };
}
