@pytest.mark.parametrize(
    "between",
    [
        "b = Identity(a)  s = Shape(a)",
        "s = Shape(x)  b = Expand(a, s)",
        "s = Shape(x)  unread = Neg(a)  b = Identity(a)",
    ],
)
def test_onnxruntime_merges_two_quantisations_only_if_it_does_in_the_original(between):
    original = model(f"""g (float[4] x) => (float[4] y, int64[1] s)
        <float fine = {{0.125}}, float coarse = {{0.25}}, uint8 zero = {{128}}> {{
        q = QuantizeLinear(x, fine, zero)  a = DequantizeLinear(q, fine, zero)  {between}
        r = QuantizeLinear(b, coarse, zero)  y = DequantizeLinear(r, coarse, zero) }}""")
    feeds = {"x": np.array([1.6, 1.9, 0.1, 0.4], "f4")}
    wanted, got = (
        session_of(m, True).run(None, feeds) for m in (original, simplify_onnx(original))
    )
    np.testing.assert_array_equal(got[0], wanted[0])


@pytest.mark.parametrize(
    "seed",
    [1826, 2656, 2717],
    ids=["requantising in a branch", "a branch reads outer constants", "an integer output twice"],
)
def test_random_graphs_that_once_failed(seed):
    found = [kind for kind, _ in outcomes(seed)]
    assert "agreed" in found and not set(found) & set(FAULTS)


@pytest.mark.parametrize(
    ("tail", "stays"), [("Reciprocal(t)", True), ("Div(z, t)", True), ("Exp(t)", False)]
)
def test_a_where_stays_if_the_sign_of_a_zero_that_it_drops_is_read(tail, stays):
    original = model(f"""g (float[n] x, float[n] z) => (float[n] y) <bool yes = {{1}}>
        {{ t = Where(yes, x, z)  y = {tail} }}""")
    simple, feeds = simplify_onnx(original), {"x": -np.zeros(2, "f4"), "z": np.ones(2, "f4")}
    assert ("Where" in operators(simple)) == stays
    np.testing.assert_array_equal(run(simple, feeds), run(original, feeds))


@pytest.mark.parametrize("trips", [0, 2])
def test_fixing_a_dim_does_not_change_what_a_loop_without_a_trip_stacks(trips):
    original = model("""g (float[n,4] x, int64 k) => (float[?,?] y)
        <bool yes = {1}, int64[1] first = {0}> {
        all = Loop(k, yes) <body = b (int64 i, bool c) => (bool d, float[?,?] item) {
            d = Identity(c)  item = Neg(x) }>
        y = ReduceSum<keepdims=0>(all, first) }""")
    simple = simplify_onnx(original, assume="n == 3")
    assert simplify_onnx(simple) == simple
    feeds = {"x": np.ones((3, 4), "f4"), "k": np.array(trips)}
    for optimised in (False, True):
        wanted, got = (session_of(m, optimised).run(None, feeds)[0] for m in (original, simple))
        np.testing.assert_array_equal(got, wanted, strict=True)
