// Live memory at some legal sizes, from the buffers of the engine's memory plan.

/**
 * A buffer is live from its start up to its stop. It counts with its tensor's exact bytes if those
 * are known, or else with the plan's upper bound, or else not at all.
 */
export class LiveMemory {
  live = []; // the bytes at each step
  peakStep = 0;
  isBound = false; // whether some buffer counts with an upper bound
  uncounted = 0; // buffers that have neither
  #bytes = []; // of each buffer

  constructor(now) {
    const { types, tensors, memory } = now.model;
    this.plan = memory;
    const exact = types.map((type) => now.bytesOf(type));
    const changes = new Array(stepCount(memory) + 1).fill(0n);
    memory.tensors.forEach((tensor, buffer) => {
      let bytes = exact[tensors.types[tensor]] ?? null;
      if (bytes === null) {
        bytes = now.value(memory.bounds[buffer]);
        if (bytes === null) this.uncounted++;
        else this.isBound = true;
      }
      this.#bytes.push((bytes ??= 0n));
      changes[memory.starts[buffer]] += bytes;
      changes[memory.stops[buffer]] -= bytes;
    });
    let total = 0n;
    for (let step = 0; step < changes.length - 1; step++) {
      this.live.push((total += changes[step]));
      if (total > this.live[this.peakStep]) this.peakStep = step;
    }
  }

  get peak() {
    return this.live[this.peakStep];
  }

  /** The tensors that take memory at the peak, the largest first, as `{tensor, bytes}`. */
  atPeak() {
    const { tensors, starts, stops } = this.plan;
    const found = [];
    this.#bytes.forEach((bytes, buffer) => {
      const isLive = starts[buffer] <= this.peakStep && this.peakStep < stops[buffer];
      if (isLive && bytes > 0n && tensors[buffer] !== null) {
        found.push({ tensor: tensors[buffer], bytes });
      }
    });
    return found.sort((a, b) => Number(b.bytes - a.bytes));
  }
}

export const stepCount = ({ stops }) => stops.reduce((most, stop) => Math.max(most, stop), 1);

/** The tensor that was made last at or before a step, or null if there is none. */
export function tensorAt({ tensors, starts }, step) {
  let latest = null;
  starts.forEach((start, buffer) => {
    if (start <= step && (latest === null || start >= starts[latest])) latest = buffer;
  });
  return tensors[latest] ?? null;
}
