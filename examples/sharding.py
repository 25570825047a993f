"""Shard rows over any number of devices, pad the shards to one size, and find the empty ones."""

import numpy as np

import symshape as ss

engine = ss.SymbolEngine()
x = engine.tensor("x", "rows, 64")
rows, devices = x.shape[0], engine.dim("devices", min=1)
chunk = ss.ceildiv(rows, devices)
rank = engine.dim("rank", max=devices - 1)

shard = x[rank * chunk : (rank + 1) * chunk]
owned = shard.shape[0]
padding = chunk - owned
padded = np.pad(shard, [(0, padding), (0, 0)])

print("A device owns", owned, "rows.")
print("All padded shards are alike:", padded.shape.equals((chunk, 64)))
print("They hold every row:", engine.prove(devices * chunk >= rows))
print("The padding is under a row per device:", engine.prove(devices * chunk < rows + devices))
print("A shard is empty despite enough rows at", engine.solve((owned == 0) & (rows >= devices)))
program = engine.compile(owned, padding)


def layout(rows: int, devices: int) -> list[tuple[int, int]]:
    """For each device, its rows and its padding."""
    requests = (program(rows=rows, devices=devices, rank=rank) for rank in range(devices))
    return [(found[owned], found[padding]) for found in requests]


print("5 rows on 4 devices:", layout(5, 4))
