"""Read a torch.export program: formulas, legal sizes, and the shapes for one request."""

import torch
from torch.export import Dim

import symshape as ss


class Patches(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = torch.nn.Conv2d(3, 16, kernel_size=8, stride=8)
        self.places = torch.nn.Embedding(256, 16)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        tokens = self.embed(pixels).flatten(2).transpose(1, 2)
        return tokens + self.places(torch.arange(tokens.shape[1]))


dims = {"pixels": {0: Dim("batch"), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}}
program = torch.export.export(Patches(), (torch.ones(2, 3, 32, 48),), dynamic_shapes=dims)
engine = ss.from_torch(program)

(output,) = engine.outputs
print("output:", output.shape)
for constraint in engine.constraints:
    print(f"needs {constraint}, for {constraint.operation.name}")
print("for 5 images of 64 by 96:", engine.compile()({"pixels": (5, 3, 64, 96)})[output.name])
