"""Random lines of NumPy code, as text, for `numpy_agreement`.

A line reads the array `x` and the sizes `n`, `m` and `k`. `T(shape, dtype)` is a further input,
`I(shape)` one of indices, `M(shape)` a mask, and `W(x)` a matrix like `x` that is well-conditioned.
"""

from __future__ import annotations

import random
import re

import numpy as np

DTYPES = ["f4"] * 5 + ["f8", "f8", "i8", "i8", "i4", "i1", "u1", "f2", "c8", "?"]
SIZES = ["n", "n", "m", "m", "k", "n + 1", "2*m", "0", "1", "2", "3", "4"]
BOUNDS = ["n", "m", "k", "-n", "-k", "k - 2", "n - 1", "m // 2", "1 - m"]

# Each `{field}` is filled in by the method of `Writer` with that name.
CALLS = """
x[{index}]
x[{index}]
x[masked(x > 0)]
setitem(x, np.s_[{index}], {operand})
x {operator} {operand}
x {operator} {operand}
{operand} {operator} x
operator.{in_place}(np.atleast_1d(x).copy(), {operand})
np.{unary}(x)
np.{binary}(x, {operand})
np.{binary}(x, {operand}, out=T(x.shape, {dtype}))
divmod(x, {operand})[1]
x ** {small}
np.power(x, k - 1)
np.add.outer(x, T({short}, {dtype}))
np.{binary}.reduce(x, axis={axes}, keepdims={flag})
np.{binary}.accumulate(x, axis={axis})
np.where(T({like}, '?'), x, {operand})
np.clip(x, 0, {operand})
np.isclose(x, {operand})
x.astype({dtype})
np.{reduction}(x, axis={axes}, keepdims={flag})
np.{reduction}(x, axis={axes}, keepdims={flag})
x.sum({axes}, {dtype})
x.max({axes}, initial=0, where=T({like}, '?'))
np.{position}(x, axis={optional_axis}, keepdims={flag})
np.{running}(x, axis={optional_axis})
np.cumulative_sum(x, axis={optional_axis}, include_initial={flag})
np.quantile(x.astype('f4'), [0.2, 0.5], axis={optional_axis})
np.diff(x, {count}, {axis})
np.diff(x, axis={axis}, prepend=0, append=x)
x.reshape({target})
x.reshape(-1, {size})
x.reshape(*x.shape[:-1], {size}, -1)
x.reshape(x.shape[::-1])
x.reshape(x.size)
x.ravel()
x.T
x.mT
x.transpose({permutation})
np.swapaxes(x, {axis}, {axis})
np.moveaxis(x, {axis}, {axis})
np.squeeze(x, {axes})
np.expand_dims(x, {axis})
np.atleast_{rank}d(x)
np.broadcast_to(x, ({size}, *{like}))
np.broadcast_arrays(x, T({like}, {dtype}))[1]
np.flip(x, {axes})
np.rot90(x, {integer})
np.roll(np.atleast_1d(x), {integer}, {axes})
np.tile(x, {short})
np.repeat(x, {count}, {optional_axis})
np.repeat(x, [1, 0, k], {optional_axis})
np.pad(x, {count}, {mode})
np.pad(x, [({count}, {count}) for _ in range(x.ndim)] or 0, {mode})
np.lib.stride_tricks.sliding_window_view(x, {count}, {axis})
np.diagonal(x, {integer}, {axis}, {axis})
np.trace(x, {integer})
np.diag(x, {integer})
np.triu(x, {integer})
np.concatenate([x, T({same}, {dtype}), x], {optional_axis})
np.stack([x, T({same}, {dtype})], {axis})
np.{stacking}([x, T({same}, {dtype})])
np.append(x, {operand})
np.split(x, {rank}, {axis})[-1]
np.array_split(x, 3, {axis})[{rank} - 1]
np.split(x, [{integer}, {integer}], {axis})[{rank} - 1]
np.{splitting}(x, 2)[0]
np.take(x, {indices}, {optional_axis}, mode={take_mode})
np.take_along_axis(x, I({same}), {axis})
np.nonzero(np.atleast_1d(x))[0]
np.argwhere(x)
np.unique(x)
np.unique(W(x), axis={axis})
np.unique(x, return_inverse=True)[1]
np.unique_counts(x).counts
np.sort(x, {optional_axis})
np.argsort(x, {optional_axis})
np.partition(x, {integer}, {optional_axis})
np.searchsorted(T({short}, 'f4'), x)
np.isin(x, {operand})
np.{filling}_like(x, shape={short}, dtype={dtype})
np.full_like(x, {operand})
xp.zeros({short}, dtype={dtype})
xp.full({short}, {integer})
xp.arange({integer}, {integer}, {step})
xp.arange({size})[:, None] + xp.arange({size})
xp.linspace(0, x, {count}, axis={axis})
xp.eye({size}, {size}, dtype={dtype})
np.meshgrid(x, T({short}, {dtype}), sparse={flag})[{flag}]
x @ T({matrix}, {dtype})
x @ x.mT
np.dot(x, T({matrix}, {dtype}))
np.inner(x, T({like}, {dtype}))
np.vecdot(x, T({like}, {dtype}))
np.outer(x, {operand})
np.kron(x, T({short}, {dtype}))
np.tensordot(x, x.T, {rank} - 1)
np.einsum('...i,ij->...j', x, T({matrix}, {dtype}))
np.einsum('i...,i...', x, T({same}, {dtype}))
np.convolve(x.ravel(), T(({size},), 'f4'), {overlap})
np.linalg.{on_matrices}(W(x))
np.linalg.{decomposition}(W(x))[{flag}]
np.linalg.svd(W(x), full_matrices={flag})[{rank} - 1]
np.linalg.solve(W(x), T({matrix}, {dtype}))
np.linalg.matrix_power(W(x), {integer})
np.linalg.norm(W(x), {order}, {axes}, {flag})
np.linalg.vector_norm(x, axis={axes}, keepdims={flag})
np.linalg.cross(x, T((3,), 'f4'))
np.fft.{transform}(x, {length}, {axis})
np.fft.{transforms}(x)
np.fft.fftshift(np.atleast_1d(x), {axes})
""".strip().splitlines()

WORDS = {
    "operator": "+ - * / // % & | < == >= + * <<",
    "in_place": "iadd imul itruediv iand",
    "unary": "exp sqrt tanh negative abs sign floor isnan invert conj real angle round square",
    "binary": "add subtract maximum logical_and multiply hypot bitwise_or",
    "reduction": "sum prod min max mean std var any all ptp count_nonzero nansum",
    "position": "argmin argmax",
    "running": "cumsum cumprod",
    "stacking": "vstack hstack dstack column_stack",
    "splitting": "hsplit vsplit dsplit",
    "filling": "zeros ones",
    "on_matrices": "inv det cholesky svdvals eigvalsh matrix_norm matrix_rank trace diagonal",
    "decomposition": "qr eigh slogdet",
    "transform": "fft ifft rfft irfft hfft ihfft",
    "transforms": "fft2 ifftn rfftn irfft2",
    "mode": "'constant' 'constant' 'edge' 'reflect' 'wrap'",
    "take_mode": "'raise' 'raise' 'clip'",
    "overlap": "'full' 'same' 'valid'",
    "order": "None None 1 -1 2 -2 np.inf -np.inf 'fro'",
    "length": "None None 3 k",
    "flag": "False True",
    "rank": "1 2 3",
    "small": "2 -1 0.5 3",
    "count": "0 1 2 k m k-1",
    "step": "1 1 2 -1 -3 k k-2",
}

# What NumPy 1 lacks, and the norms and ranks, which it refuses for some empty arrays.
NUMPY_1 = np.__version__.startswith("1.")
ONLY_IN_NUMPY_2 = re.compile(
    r"mT|unique_|cumulative_|vecdot|norm|linalg.(cross|trace|diagonal|svdvals|matrix_rank)"
)


class Writer:
    """Writes code for an array of a given rank."""

    def __init__(self, rng: random.Random, rank: int) -> None:
        self.rng, self.ndim = rng, rank

    def call(self) -> str:
        line = re.sub(r"{(\w+)}", lambda field: self._fill(field[1]), self.rng.choice(CALLS))
        return self.call() if NUMPY_1 and ONLY_IN_NUMPY_2.search(line) else line

    def _fill(self, field: str) -> str:
        return self.rng.choice(WORDS[field].split()) if field in WORDS else getattr(self, field)()

    def _seldom(self, chance: float = 0.08) -> bool:
        return self.rng.random() < chance

    def dtype(self) -> str:
        return repr(self.rng.choice(DTYPES))

    def size(self) -> str:
        return self.rng.choice(SIZES)

    def shape(self, rank: int) -> str:
        return _tuple([self.size() for _ in range(rank)])

    def short(self) -> str:
        return self.shape(self.rng.choice([0, 1, 1, 2]))

    def _sizes_from(self, first: int, count: int, chance: float) -> list[str]:
        own = range(first, min(first + count, self.ndim))
        return [self.size() if self._seldom(chance) else f"x.shape[{axis}]" for axis in own]

    def same(self) -> str:
        """Mostly the shape of `x`."""
        return _tuple(self._sizes_from(0, self.ndim, 0.2))

    def like(self) -> str:
        """Mostly a shape that broadcasts with that of `x`."""
        sizes = self._sizes_from(self.rng.randint(0, self.ndim), self.ndim, 0.25)
        return _tuple(["1" if self._seldom(0.15) else size for size in sizes])

    def matrix(self) -> str:
        inner = self._sizes_from(max(self.ndim - 1, 0), 1, 0.25)
        return _tuple([*inner, *[self.size()] * (not self._seldom(0.2))])

    def target(self) -> str:
        sizes = self.rng.choices([*SIZES, "-1", "-1", "k - 1"], k=self.rng.randint(0, 3))
        return _tuple(sizes)

    def operand(self) -> str:
        if self._seldom(0.4):
            return self.rng.choice(["2", "1.5", "True", "1j", "n", "k - 2", "np.float64(2)", "300"])
        return f"T({self.like()}, {self.dtype()})"

    def axis(self) -> str:
        reach = self.ndim + (self._seldom(0.04) or not self.ndim)
        return str(self.rng.randrange(-reach, reach))

    def optional_axis(self) -> str:
        return "None" if self._seldom(0.2) else self.axis()

    def axes(self) -> str:
        if self._seldom(0.25):
            return _tuple([self.axis() for _ in range(self.rng.randint(0, 2))])
        return self.optional_axis()

    def permutation(self) -> str:
        return str(self.rng.sample(range(self.ndim), self.ndim))

    def integer(self) -> str:
        if self._seldom(0.35):
            return self.rng.choice(BOUNDS)
        return str(self.rng.choice([0, 0, 0, 1, 1, -1, -1, 2, -2, 3, -4, 6]))

    def indices(self) -> str:
        i = self.integer
        return self.rng.choice([
            i(), f"[{i()}]", f"[{i()}, {i()}]", f"[[{i()}], [{i()}]]", "[]",
            f"np.int32({self.rng.randint(-2, 1)})",
            f"I({self.short()})", f"I({self.short()})", "np.array([[0, -1]], 'i1')",
            f"xp.arange({self.size()})", f"xp.arange({self.size()})[:, None] + {i()}",
        ])  # fmt: skip

    def _slice(self) -> str:
        start, stop = ("" if self._seldom(0.4) else self.integer() for _ in range(2))
        step = "" if self._seldom(0.4) else "0" if self._seldom(0.01) else self._fill("step")
        return f"{start}:{stop}:{step}"

    def index(self) -> str:
        items, axis = [], 0
        for _ in range(self.rng.randint(0, self.ndim + 2)):
            kinds = ["slice", "integer", "indices", "mask", "flags", "None", "...", "bool"]
            room = 1 if axis < self.ndim else 0.03
            weights = [8 * room, 3 * room, 4 * room, 2 * room, room / 2, 2, 2, 0.7]
            (kind,) = self.rng.choices(kinds, weights)
            used = 1
            if kind == "mask":
                used = self.rng.choice([0, 1, 1, 1, 2])
                items.append(f"M({_tuple(self._sizes_from(axis, used, 0.15))})")
            elif kind == "flags":
                items.append(str(self.rng.choices([False, True], k=self.rng.randint(1, 3))))
            elif kind == "bool":
                items.append(self.rng.choice(["True", "False", "np.True_", "n > 1"]))
                used = 0
            elif kind in ("None", "..."):
                items += [kind] * (kind == "None" or kind not in items or self._seldom(0.03))
                used = 0
            else:
                items.append(self._slice() if kind == "slice" else getattr(self, kind)())
            axis += used
        return ", ".join(items) or "()"


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
