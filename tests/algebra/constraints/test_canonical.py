from symshape.algebra import canonicalize
from tests.algebra.helpers import knowing, read
from tests.oracles.claims import UNDEFINED, World, random_integer


def test_equal_dims_get_the_shortest_form():
    dims = read("n - min(n, k), max(n - k, 0), h - h//2, h//2, 4*(h//4), 3")
    final = canonicalize(knowing("h % 4 == 0"), dims)
    assert tuple(map(final.get, dims)) == read("max(n - k, 0), max(n - k, 0), h//2, h//2, h, 3")


def test_dims_that_agree_only_when_large_stay_apart():
    dims = read("n, max(n, 2), n - 1, max(n - 1, 0)")
    assert canonicalize(knowing(), dims) == {dim: dim for dim in dims}


def test_values_are_kept():
    for seed in range(40):
        world = World.from_seed(seed)
        dims = {
            text: world.read(text) for text in (random_integer(world.rng, 2) for _ in range(15))
        }
        dims = {text: dim for text, dim in dims.items() if dim is not UNDEFINED}
        final = canonicalize(world.facts, dims.values())
        for text, dim in dims.items():
            for point, expected in world.expected(text, most=15):
                assert world.ours(final[dim], point) == expected, (seed, text)
