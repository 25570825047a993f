"""Random formulas as text, and their values by Python's own arithmetic."""

import itertools
import math
import random
from dataclasses import dataclass, field

import numpy as np

from symshape.algebra import Facts, ShapeError, Var, evaluate, parse

NAMES = ("a", "b", "c")
COMPARISONS = ("<", "<=", "==", "!=", ">=", ">")
UNDEFINED = None

_FUNCTIONS = {
    "broadcast": lambda *sizes: max((size for size in sizes if size != 1), default=1),
    "float32": lambda x: float(np.float32(x)),
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc", "sqrt")},
}


def python(text):
    """The text as a function of `a`, `b` and `c`, which gives UNDEFINED where Python raises."""
    function = eval(f"lambda {', '.join(NAMES)}: {text}", _FUNCTIONS)

    def value(point):
        try:
            return function(*point)
        except (ZeroDivisionError, ValueError):
            return UNDEFINED

    return value


def random_integer(rng, depth, names=NAMES):
    if depth <= 0 or rng.random() < 0.15:
        return rng.choice(names) if rng.random() < 0.8 else f"({rng.randint(-2, 6)})"
    x, y = (random_integer(rng, depth - rng.choice((1, 1, 2)), names) for _ in range(2))
    k, d, v = rng.randint(-3, 7), rng.choice((2, 2, 3, 4, 4, 6, 8, -2)), rng.choice(names)
    forms = {
        f"({x} + {y})": 4, f"({x} - {y})": 3, f"({x} + {k})": 2, f"({k}*{x})": 2, f"({x}*{v})": 2,
        f"({x}//{d})": 3, f"(({x} + {k})//{d})": 2, f"({x} % {d})": 2, f"({d}*({x}//{d}))": 1,
        f"({x}//{y})": 1, f"({x} % {v})": 1, f"({v}*({x}//{v}))": 0.5, f"({x}*{y})": 0.5,
        f"min({x}, {y})": 2, f"max({x}, {y})": 2, f"broadcast({x}, {y})": 1, f"abs({x})": 0.3,
        f"({x} if {v} {rng.choice(COMPARISONS)} {rng.choice((k, *names))} else {y})": 1.5,
        f"{rng.choice(('floor', 'ceil', 'trunc', 'round'))}({random_real(rng, x, y)})": 0.7,
    }  # fmt: skip
    return rng.choices(list(forms), list(forms.values()))[0]


def random_real(rng, x, y):
    scale = rng.choice((0.7, 0.5, 1.5, -0.3))
    return rng.choice(
        (f"float32(float32({x})*{scale})", f"{x}/{y}", f"sqrt({x})", f"{x}*{scale} + {y}")
    )


def random_condition(rng, depth, names=NAMES):
    x, y = random_integer(rng, depth, names), random_integer(rng, depth - 1, names)
    kind = rng.random()
    if kind < 0.15:
        parts = [random_condition(rng, depth - 1, names) for _ in range(2)]
        return "(" + rng.choice((" or ", " or ", " and ")).join(parts) + ")"
    if kind < 0.3:
        return f"{x} % {rng.choice((2, 3, 4, 8, *names))} == {rng.choice((0, 0, 0, 1))}"
    if kind < 0.33:
        return f"not {random_real(rng, x, y)} {rng.choice(COMPARISONS)} 1.5"
    return f"{x} {rng.choice(COMPARISONS)} {y}"


@dataclass
class World:
    """Random declarations and facts, and every point of a small grid that satisfies them."""

    rng: random.Random
    variables: dict = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    points: list = field(default_factory=list)
    story: list = field(default_factory=list)

    @classmethod
    def from_seed(cls, seed, most_facts=3):
        world = cls(rng := random.Random(seed))
        world.points = list(itertools.product(*map(world._declare, NAMES)))
        for _ in range(rng.randint(0, most_facts)):
            world._assume(random_condition(rng, rng.choice((0, 1, 1, 2))))
        return world

    def _declare(self, name):
        rng = self.rng
        low, step = rng.choice((0, 0, 0, 1, 1, 2, -3, None)), rng.choice((1, 1, 1, 1, 2, 3, 4))
        first = -3 * step if low is None else low
        high = rng.choice((None, None, None, first + step * rng.randint(1, 7)))
        remainder = rng.choice((0, first)) % step
        role = rng.choice(("dim", "dim", "dim", "data", "unknown"))
        self.variables[name] = var = Var(name, role)
        self.facts.declare(var, low, high, step, remainder)
        self.story.append(f"{role} {name} in [{low}, {high}], % {step} == {remainder}")
        grid = range(first + (remainder - first) % step, 200 if high is None else high + 1, step)
        return sorted({*grid[:7], rng.choice(grid[:14]), rng.choice(grid)})

    def _assume(self, text):
        points = list(filter(python(text), self.points))
        if points and (condition := self.read(text)) is not UNDEFINED:
            self.facts.add(condition)
            self.points = points
            self.story.append(text)

    def read(self, text):
        try:
            return parse(text, self.variables.__getitem__)
        except ShapeError:  # it divides by a constant zero
            return UNDEFINED

    def ours(self, value, point):
        return evaluate(value, dict(zip(self.variables.values(), point, strict=True)))

    def expected(self, text, most=None):
        """Pairs of a legal point and Python's value there, where that is defined."""
        points, value = self.points, python(text)
        if most is not None and len(points) > most:
            points = self.rng.sample(points, most)
        return [(point, x) for point in points if (x := value(point)) is not UNDEFINED]

    def random_claim(self):
        """Often a bound that a few points just attain, so that it is barely true or false."""
        rng = self.rng
        text = random_integer(rng, rng.choice((2, 2, 3)))
        values = [value for _, value in self.expected(text, most=20)]
        if not values or rng.random() < 0.4:
            return random_condition(rng, rng.choice((1, 2, 2, 3)))
        slack = rng.choice((0, 0, 0, 1))
        return rng.choice(
            (
                f"{text} >= {min(values) + slack}",
                f"{text} <= {max(values) - slack}",
                f"{text} != {rng.choice(values) + 1}",
                f"{text} % {(d := rng.choice((2, 3, 4)))} == {values[0] % d}",
            )
        )


def judge(seed):
    """The outcome of one random claim under random facts, and the claim in words."""
    world = World.from_seed(seed)
    while (claim := world.read(text := world.random_claim())) is UNDEFINED:
        pass
    verdict = world.facts.prove(claim)
    seen = {bool(truth) for _, truth in world.expected(text)}
    if verdict is None:
        outcome = (
            "unknown, and goes both ways" if len(seen) == 2 else "unknown, one way on the grid"
        )
    else:
        outcome = "wrong" if (not verdict) in seen else "proven" if verdict else "refuted"
    return outcome, f"seed {seed}: {text} given {'; '.join(world.story)}"
