import random

from symshape.algebra.components import components, reachable


def test_groups_keep_the_order_and_items_without_keys_stand_alone():
    words = ["ab", "xy", "", "cd", "bc", "y"]
    assert components(words, set) == [["ab", "cd", "bc"], ["xy", "y"], [""]]


def test_a_group_holds_the_keys_that_are_reachable_from_its_first_item():
    rng = random.Random(0)
    edges = [(rng.randrange(90), rng.randrange(90)) for _ in range(50)]

    def neighbours(key):
        return [other for edge in edges if key in edge for other in edge]

    groups = components(edges, set)
    assert 1 < len(groups) < len(edges)
    for group in groups:
        assert reachable(group[0], neighbours) == {key for edge in group for key in edge}
