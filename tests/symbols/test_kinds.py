"""What every kind of symbol does: constants, variables, updates, equality and printing."""

import operator

import numpy as np
import pytest

import symshape as ss

KINDS = [
    (ss.IntSymbol, 3, np.int16(-4), 1.5),
    (ss.BoolSymbol, True, np.bool_(False), 0.5),
    (ss.FloatSymbol, 1.5, np.float32(0.25), "wide"),
    (ss.StrSymbol, "nchw", np.str_("nhwc"), 7),
]


@pytest.mark.parametrize(("cls", "value", "numpy_value", "wrong"), KINDS)
class TestScalars:
    def test_a_constant(self, cls, value, numpy_value, wrong):
        constant = cls(value)
        assert constant.has_data and not constant.can_update and constant.operation is None
        assert constant.value == value and str(constant) == str(value)
        assert repr(constant) == f"{cls.__name__}({value!r})"
        with pytest.raises(ss.ShapeError, match="use a variable"):
            constant.update(value)
        with pytest.raises(TypeError):
            cls(wrong)

    def test_a_variable(self, cls, value, numpy_value, wrong):
        variable = cls()
        variable.update(None)
        variable.update(variable)
        assert variable.can_update and not variable.has_data and variable.to_value() is ss.ANY
        with pytest.raises(ss.UndecidedError, match="update"):
            _ = variable.value
        variable.update(numpy_value)
        assert variable.value == numpy_value and type(variable.value) is type(value)
        variable.update(cls(value))
        with pytest.raises(TypeError):
            variable.update(wrong)
        assert variable.value == value and repr(variable).endswith(f"now {value!r})")
        follower = cls()
        follower.update(variable)
        assert follower.value == value and not follower.equals(variable)

    def test_updating_by_name_and_by_symbol(self, engine, cls, value, numpy_value, wrong):
        variable = cls(name="v", engine=engine)
        engine.update(v=value)
        assert engine.dims["v"].value == value
        engine.update({variable: numpy_value})
        with pytest.raises(TypeError):
            engine.update(v=wrong)
        assert variable.value == numpy_value

    def test_casts(self, cls, value, numpy_value, wrong):
        symbol = cls()
        assert symbol.is_(cls) and symbol.is_(ss.ScalarSymbol) and symbol.as_(cls) is symbol
        assert symbol.as_optional(ss.ListSymbol) is None
        with pytest.raises(TypeError):
            symbol.as_(ss.ListSymbol)

    def test_equality_follows_updates(self, cls, value, numpy_value, wrong):
        variable = cls()
        same, different = variable == value, variable != value
        assert variable.equals(variable) and cls(value).equals(value) and not variable.equals(None)
        for given in (value, numpy_value):
            variable.update(given)
            assert (same.value, different.value) == (given == value, given != value)
            assert not variable.equals(given)


def test_range_and_congruence_are_checked():
    n = ss.IntSymbol(name="n", min=2, max=20, divisor=4, remainder=1)
    assert repr(n) == "IntSymbol(n, min=5, max=17, divisor=4, remainder=1)"
    odd = 2 * n + 1
    assert (odd.min, odd.max, odd.divisor, odd.remainder) == (11, 35, 8, 3)
    n.update(9)
    for bad in (1, 21, 10):
        with pytest.raises(ss.ShapeError):
            n.update(bad)
    assert n.value == 9
    for facts in ({"min": 3, "max": 2}, {"divisor": 0}, {"divisor": 2, "remainder": 2}):
        with pytest.raises(ss.ShapeError):
            ss.IntSymbol(**facts)
    with pytest.raises(TypeError):
        ss.IntSymbol(min=1.5)


def test_to_value_takes_a_dtype():
    n = ss.IntSymbol()
    assert ss.ListSymbol([1, n]).to_value("int32") == (1, ss.ANY)
    n.update(2)
    assert type(n.to_value("int32")) is np.int32


def test_strings_are_built_by_operations():
    layout, wide = ss.StrSymbol(), ss.BoolSymbol()
    joined, chosen = "<" + layout + ">", wide.select(layout, "none")
    channels = (layout == "nchw").select(1, 3)
    for text, flag in (("nchw", True), ("nhwc", False)):
        ss.ListSymbol([layout, wide]).update([text, flag])
        assert (joined.value, chosen.value) == (f"<{text}>", text if flag else "none")
        assert channels.value == text.index("c")
    with pytest.raises(ss.UndecidedError):
        bool(layout)


class TestLists:
    def test_a_fixed_list_is_updated_whole_or_not_at_all(self):
        x, y = ss.IntSymbol(), ss.IntSymbol(max=9)
        fixed = ss.ListSymbol([3, x, [x, y, "a"]])
        assert fixed.has_data and not fixed.all_have_data and fixed.can_update
        fixed.update([3, 5, [5, 1, "a"]])
        for bad in ([9, 6, [6, 1, "a"]], [3, 6, [7, 1, "a"]], [3, 6, [6, 10, "a"]], [3, 6]):
            with pytest.raises(ss.ShapeError):
                fixed.update(bad)
        with pytest.raises(TypeError):
            fixed.update([3, 6, 6])
        assert fixed.value == (3, 5, (5, 1, "a")) and fixed.all_have_data
        fixed.update([None, x, [ss.ANY, 2, None]])
        assert (x.value, y.value) == (5, 2)
        assert not ss.ListSymbol([1, [2]]).can_update

    def test_lists_index_slice_join_and_iterate(self):
        x = ss.IntSymbol(name="x")
        items = ss.ListSymbol([1, x, 2 * x])
        assert str(operator.add([0], items + items[::-2])[1:]) == "[1, x, 2*x, 2*x, 1]"
        assert [str(item) for item in items] == ["1", "x", "2*x"] and items[-2] is x
        assert items.equals((1, x, x + x)) and not items.equals((1, x))
        assert not (ss.ListSymbol(["a"]) == [1]).value
        with pytest.raises(IndexError):
            items[3]
        with pytest.raises(TypeError, match="index"):
            items["a"]

    def test_symbolic_indices(self):
        i, data = ss.IntSymbol(), (10, 20, 30)
        item, tail = ss.ListSymbol(data)[i], ss.ListSymbol(data)[i:]
        word = ss.ListSymbol(["a", "b", "c"])[i]
        for index in range(-3, 3):
            i.update(index)
            assert (item.value, tail.value, word.value) == (data[index], data[index:], "abc"[index])
        with pytest.raises(ss.ShapeError):
            i.update(3)

    def test_a_dynamic_list_feeds_operations(self):
        free = ss.ListSymbol()
        built = [
            free.length,
            free[-1],
            free[1:],
            operator.add([0], free + free),
            free == (4,),
            free[0] * 2,
        ]
        assert not any(symbol.has_data for symbol in built)
        for data in ((1, 2, 3), (4,), (5, ("a", 2.5))):
            free.update(data)
            expected = [len(data), data[-1], data[1:], (0, *data, *data), data == (4,), data[0] * 2]
            assert [symbol.value for symbol in built] == expected
            assert len(free) == len(data) and tuple(item.value for item in free) == data
        with pytest.raises(ss.ShapeError, match="computed"):
            free.length.update(2)

    def test_a_dynamic_list_may_know_only_its_length(self):
        free = ss.ListSymbol()
        count, first, shape = free.length, free[0], ss.ops.broadcast_shapes(free, (3, 1))
        free.update([1, ss.IntSymbol()])
        assert free.has_data and not free.all_have_data and free.to_value() == (1, ss.ANY)
        assert (count.value, first.value, shape.to_value()) == (2, 1, ss.ANY)
        assert [item.has_data for item in free] == [True, False]

    def test_a_dynamic_list_nests(self):
        inner = ss.ListSymbol()
        outer = ss.ListSymbol([1, inner])
        assert outer.has_data and not outer.all_have_data and outer.can_update
        outer.update([1, np.arange(2)])
        assert outer.value == (1, (0, 1))


class TestDynamicSymbol:
    def test_it_changes_kind(self):
        symbol = ss.DynamicSymbol()
        assert not symbol.has_data and not symbol.is_(ss.IntSymbol)
        for cls, value in [(cls, value) for cls, value, *_ in KINDS] + [(ss.ListSymbol, (1, 2))]:
            symbol.update(value)
            constant = cls(value)
            assert symbol.as_(cls).value == value and str(symbol) == str(constant)
            assert symbol.equals(constant) and constant.equals(symbol)
            assert not symbol.equals("other") and not ss.StrSymbol("other").equals(symbol)

    def test_what_is_built_on_it_follows(self):
        symbol = ss.DynamicSymbol()
        half, small = symbol // 2 + 1, symbol < 5
        for value in (3, 7.0):
            symbol.update(value)
            assert (half.value, small.value) == (value // 2 + 1, value < 5)
        symbol.update("text")
        with pytest.raises(ss.ShapeError, match="takes numbers"):
            half.to_value()


class TestOperation:
    def test_equal_scalar_operations_are_shared(self, engine):
        n = engine.dim("n")
        assert (n + 1).operation is (n + 1).operation
        assert (n + 1).operation is not (n + 1.0).operation
        assert len(engine.operations) == 2

    def test_a_constant_output_needs_no_update(self, engine):
        n = engine.dim("n")
        two = (n + 2) - n
        assert two.value == 2 and not two.can_update and list(range(two)) == [0, 1]

    def test_it_runs_again(self, engine):
        n, m = engine.dim("n"), engine.dim("m")
        operation = (n - 1).operation
        assert operation.name == "sub" and [*map(str, operation.inputs)] == ["n", "1"]
        assert operation.run(m, n).equals(m - n)
        n.update(4)
        assert operation.run().value == 3
        with pytest.raises(TypeError, match="2 inputs"):
            operation.run(m)

    def test_it_runs_again_on_tensors(self, engine):
        x, y = engine.tensor("x", "n, 3"), engine.tensor("y", "m")
        operation = ss.ops.addn([x, x]).operation
        assert [*map(id, operation.inputs)] == [id(x)] * 2 and operation.attrs == {"n": 2}
        assert str(operation.run(y, y).shape) == "[m]"
