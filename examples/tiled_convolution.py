"""Tile a padded, strided convolution, prove that every access is in bounds, and print it as C."""

import numpy as np

import symshape as ss

TAPS, STRIDE, PAD, TILE = 5, 2, 2, 8
BUFFER = STRIDE * (TILE - 1) + TAPS

engine = ss.SymbolEngine()
n = engine.dim("n", min=1, max=2**31)
x, w = engine.tensor("x", (1, 1, n)), engine.tensor("w", (1, 1, TAPS))
y = engine.apply("conv", x, w, [ss.Window(TAPS, STRIDE, before=PAD, after=PAD)])
steps = y.shape[2]
tiles = ss.ceildiv(steps, TILE)


def loop(name: str, start: ss.IntSymbol | int, stop: ss.IntSymbol) -> tuple[ss.IntSymbol, str]:
    """A loop's variable, and its header in C. That comes first, as it must suit an empty loop."""
    first = start if isinstance(start, int) else start.to_c()
    header = f"for (int64_t {name} = {first}; {name} < {stop.to_c()}; {name}++)"
    return engine.dim(name, min=start, max=stop - 1), header


def checked(index: ss.IntSymbol, length: ss.IntSymbol | int) -> str:
    """An index in C, which needs no check at run time."""
    if not (engine.prove(index >= 0) and engine.prove(index < length)):
        raise ValueError(f"{index} may be out of bounds for {length}")
    return index.to_c()


with engine.scope():
    tile, for_tiles = loop("tile", 0, tiles)
    *_, region = ss.input_regions(y, np.s_[..., TILE * tile : TILE * (tile + 1)])["x"]

    with engine.scope():  # Copy the part of the input that this tile reads.
        at, for_inputs = loop("at", region.start, region.stop)
        load = f"buffer[{checked(at - region.start, BUFFER)}] = x[{checked(at, n)}];"

    with engine.scope():  # The last tile may be short, and the taps on the padding are skipped.
        out, for_outputs = loop("out", TILE * tile, ss.minimum(TILE * (tile + 1), steps))
        store, left = f"y[{checked(out, steps)}] = sum;", STRIDE * out - PAD
        tap, for_taps = loop("tap", ss.maximum(-left, 0), ss.minimum(n - left, TAPS))
        loaded = checked(left + tap - region.start, region.stop - region.start)
        add = f"sum += w[{checked(tap, TAPS)}] * buffer[{loaded}];"

SOURCE = f"""\
#include <stdint.h>

void conv(const float *x, const float *w, float *y, int64_t n) {{
    {for_tiles} {{
        float buffer[{BUFFER}];
        {for_inputs}
            {load}
        {for_outputs} {{
            float sum = 0;
            {for_taps}
                {add}
            {store}
        }}
    }}
}}
"""
print(SOURCE)
