"""What a deployment asks of a model: what fits, where the buffers go, and source to link."""

from pathlib import Path

import symshape as ss

engine = ss.from_onnx(Path(__file__).with_name("decoder.onnx"))
logits = engine.outputs[0].name
prefill = {"batch": 1, "seq": 512, "past": 0, "total": 512}
decode = {"batch": 1, "seq": 1, "past": 512, "total": 513}
plan, flops = ss.plan_memory(engine, [prefill, decode]), ss.count_flops(engine)

for title, sizes in (("prefill", prefill), ("decode", decode)):
    layout = plan.at(**sizes)
    print(f"{title}: {layout}, logits at {layout.offsets[logits]}, {flops.at(**sizes):,} FLOPs")

print(plan.largest("batch", "1GiB", seq=512, past=0))

# `plan.to_c("decoder")` gives the same functions in C.
standalone = {}
exec(plan.to_python(), standalone)
assert standalone["from_dims"](**decode)[logits] == engine.compile()(**decode)[logits]
assert standalone["layout_at"](**decode).arena_bytes == plan.at(**decode).arena_bytes
