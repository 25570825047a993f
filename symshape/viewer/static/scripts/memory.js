// Live memory at some legal sizes, from the buffers of the engine's memory plan.

/** The plan's buffers. Each is live from its start up to its stop. */
export class Buffers {
  kinds = []; // the distinct `{type, bound}`, with a `count` of buffers; there are only a few
  kindOf = []; // for each buffer

  constructor({ memory, tensors }) {
    Object.assign(this, memory);
    this.stepCount = memory.stops.reduce((most, stop) => Math.max(most, stop), 1);
    const positions = new Map();
    memory.tensors.forEach((tensor, buffer) => {
      const [type, bound] = [tensors.types[tensor], memory.bounds[buffer]];
      const key = `${type} ${bound}`;
      if (!positions.has(key)) positions.set(key, this.kinds.push({ type, bound, count: 0 }) - 1);
      this.kindOf.push(positions.get(key));
      this.kinds[positions.get(key)].count++;
    });
  }

  /** The tensor that was made last at or before a step, or null if there is none. */
  tensorAt(step) {
    const { starts } = this;
    let latest = -1;
    for (let buffer = 0; buffer < starts.length; buffer++) {
      if (starts[buffer] <= step && (latest < 0 || starts[buffer] >= starts[latest]))
        latest = buffer;
    }
    return this.tensors[latest] ?? null;
  }
}

/**
 * A buffer counts with its tensor's exact bytes if those are known, or else with the plan's upper
 * bound, or else not at all.
 */
export class LiveMemory {
  live; // the bytes at each step
  peakStep = 0;
  isBound = false; // whether some buffer counts with an upper bound
  uncounted = 0; // buffers that have neither
  #bytes; // of each kind of buffer

  constructor(buffers, now) {
    this.buffers = buffers;
    this.#bytes = buffers.kinds.map(({ type, bound, count }) => {
      const exact = type === undefined ? null : now.bytesOf(now.model.types[type]);
      const bytes = exact ?? now.value(bound);
      if (bytes === null) this.uncounted += count;
      else if (exact === null) this.isBound = true;
      return bytes ?? 0n;
    });
    // Floats add many times faster than BigInts, and are as exact while the total is below 2**53.
    const total = buffers.kinds.reduce((sum, k, i) => sum + BigInt(k.count) * this.#bytes[i], 0n);
    const length = buffers.stepCount + 1;
    if (total <= Number.MAX_SAFE_INTEGER)
      this.#addUp(this.#bytes.map(Number), new Float64Array(length));
    else this.#addUp(this.#bytes, new Array(length).fill(0n));
  }

  /** `sums` starts as zeros, of the same type as the amounts. */
  #addUp(amounts, sums) {
    const { kindOf, starts, stops, stepCount } = this.buffers;
    for (let buffer = 0; buffer < kindOf.length; buffer++) {
      sums[starts[buffer]] += amounts[kindOf[buffer]];
      sums[stops[buffer]] -= amounts[kindOf[buffer]];
    }
    for (let step = 1; step < stepCount; step++) {
      sums[step] += sums[step - 1];
      if (sums[step] > sums[this.peakStep]) this.peakStep = step;
    }
    this.live = sums.slice(0, stepCount);
  }

  get peak() {
    return BigInt(this.live[this.peakStep]);
  }

  /** The tensors that take memory at the peak, the largest first, as `{tensor, bytes}`. */
  atPeak() {
    const { tensors, kindOf, starts, stops } = this.buffers;
    const found = [];
    for (let buffer = 0; buffer < tensors.length; buffer++) {
      if (starts[buffer] <= this.peakStep && this.peakStep < stops[buffer]) {
        found.push({ tensor: tensors[buffer], bytes: this.#bytes[kindOf[buffer]] });
      }
    }
    const listed = found.filter(({ tensor, bytes }) => tensor !== null && bytes > 0n);
    return listed.sort((a, b) => Number(b.bytes - a.bytes));
  }
}
