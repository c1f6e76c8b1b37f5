"""Sessions, beside ONNX Runtime's."""

import gc
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import eggja
import numpy as np
import onnx
import onnxruntime
import pytest

DENSE = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["": 19]>
    dense (float[batch, 3] x, float[?] extra, float[2] bias) => (float[batch, 2] y, int64[batch] best)
    <float[3, 2] w = {1, 0, 0, 1, 1, -1}, float[2] bias = {10, 20}> {
        product = MatMul(x, w)
        total = ReduceSum<keepdims = 0>(extra)
        biased = Add(product, bias)
        y = Add(biased, total)
        best = ArgMax<axis = 1, keepdims = 0>(x)
    }""").SerializeToString()
DOUBLE = "(input x f32 [4 6]) (output y (mul x 2))"
STEP = """(input past_k f32 [4 6]) (input past_v f32 [4 6]) (input step f32 [4 6])
    (output k (add past_k step)) (output v (sub past_v (transpose [1 0] (reshape [6 4] step))))"""


def dense_feed(batch):
    return {"x": np.random.default_rng(batch).random((batch, 3), np.float32), "extra": np.ones(1, np.float32)}


def counting():
    return np.arange(24, dtype=np.float32).reshape(4, 6)


def described(args):
    return [(arg.name, arg.type, arg.shape) for arg in args]


def test_a_session_answers_and_describes_as_onnx_runtime_does():
    ours = eggja.InferenceSession(DENSE, threads=2, dims={}, donate=[], providers=["CPUExecutionProvider"])
    theirs = onnxruntime.InferenceSession(DENSE)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, method)()) == described(getattr(theirs, method)())
    overridden = {**dense_feed(2), "bias": np.float32([1, 2])}
    for names, feed in [
        (None, dense_feed(2)),
        (["best", "y"], dense_feed(5)),
        ([], dense_feed(2)),
        (["y"], overridden),
    ]:
        for got, wanted in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-6, strict=True)


def test_a_pair_in_dims_is_a_bound_and_an_int_an_extent(tmp_path):
    (tmp_path / "dense.onnx").write_bytes(DENSE)
    bounded = eggja.InferenceSession(tmp_path / "dense.onnx", dims={"batch": (2, 5)})
    assert [len(bounded.run(["y"], dense_feed(batch))[0]) for batch in (2, 5)] == [2, 5]
    for batch in (1, 6):
        with pytest.raises(ValueError, match=f"axis 0 of input `x` has length {batch}, but `batch` has the range 2..5"):
            bounded.run(None, dense_feed(batch))
    assert eggja.InferenceSession(DENSE, dims={"batch": np.int64(2)}).get_inputs()[0].shape == [2, 3]


def test_a_session_without_ranges_picks_its_own_and_says_so_once():
    session = eggja.InferenceSession(DENSE)
    with pytest.warns(eggja.BuildWarning, match="`batch` in 1..4") as said:
        lengths = [len(session.run(["y"], dense_feed(batch))[0]) for batch in (3, 1, 4, 9)]
    assert (lengths, len(said)) == ([3, 1, 4, 9], 1)


def test_a_cache_grows_in_place(program):
    source = """(dim past 0..7) (input cache f32 [2 past 3]) (input row f32 [2 1 3])
        (let grown (concat 1 cache row)) (output grown) (output total (reduce sum [1] grown))"""
    session = eggja.InferenceSession(program(source), donate="cache")
    rows = np.arange(48, dtype=np.float32).reshape(2, 8, 3)
    cache, addresses = np.zeros((2, 0, 3), np.float32), set()
    for step in range(8):
        cache, total = session.run(None, {"cache": cache, "row": rows[:, step : step + 1]})
        np.testing.assert_array_equal(cache, rows[:, : step + 1])
        np.testing.assert_array_equal(total, rows[:, : step + 1].sum(1))
        addresses.add(cache.ctypes.data)
    assert len(addresses) <= 2, "only a change of schedule may move it"


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"dims": {"bach": (1, 2)}}, ValueError, "bach` names no symbolic dimension .* `batch`"),
        ({"dims": {"batch": (3, 2)}}, ValueError, "pair"),
        ({"dims": {"batch": 1.5}}, ValueError, "pair"),
        ({"donate": "past_*"}, ValueError, "past_"),
        ({"threads": 0}, ValueError, "`threads` cannot be `0`"),
        ({"strategy": "best"}, ValueError, "choose one of .*eager"),
        ({"float_teir": "exact"}, TypeError, "`float_teir`; did you mean `float_tier`"),
        ({"backend": "cuda"}, TypeError, "`backend` is for Futhark"),
        ({"providers": ["CUDAExecutionProvider"]}, ValueError, "CPUExecutionProvider"),
        ({"cc": "no-such-cc", "inputs": dense_feed(9)}, eggja.Error, "no-such-cc"),
    ],
)
def test_a_bad_keyword_is_named(keywords, error, words):
    with pytest.raises(error, match=words):
        eggja.InferenceSession(DENSE, **keywords)


def test_a_bad_model_is_named(tmp_path):
    with pytest.raises(eggja.Error, match="missing.onnx") as caught:
        eggja.InferenceSession(tmp_path / "missing.onnx")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.kind, str(copy)) == ("io", str(caught.value))
    with pytest.raises(eggja.InvalidArgument, match="truncated"):
        eggja.InferenceSession(DENSE[:40])
    with pytest.raises(TypeError, match="SerializeToString"):
        eggja.InferenceSession(onnx.load_from_string(DENSE))


def test_a_bad_call_is_named_and_leaves_the_session_usable(program):
    session = eggja.InferenceSession(program("(input t f32 [4 6]) (input i i64 [1]) (output y (gather 0 t i))"))
    good = {"t": counting(), "i": np.int64([3])}
    for names, feed, words in [
        (None, {"t": counting()}, "no value for input `i`"),
        (None, {**good, "j": counting()}, "no input is called `j`"),
        (None, {**good, "t": counting().T}, r"`t` is f32\[6, 4\]"),
        (None, {**good, "t": np.zeros((4, 6))}, "`t` is f64"),
        (None, {**good, "i": [0.5]}, "`i` is f64"),
        (None, {**good, "i": np.array(["a"])}, "`i` has elements of type"),
        (None, {**good, "i": None}, "`i` has elements of type object"),
        (None, {**good, "i": [[1], [2, 3]]}, "`i` cannot be read as an array"),
        (None, {**good, "i": [4]}, "out of bounds"),
        (["z"], good, "no output is called `z`"),
    ]:
        with pytest.raises(eggja.Error, match=words):
            session.run(names, feed)
        np.testing.assert_array_equal(session.run(None, good)[0], counting()[3:])


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1, ::-1],
        lambda x: np.broadcast_to(x[1], x.shape),
        unaligned,
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), np.float32).reshape(4, 6),
        np.ma.array,
        memoryview,
        np.ndarray.tolist,
    ],
)
@pytest.mark.parametrize("donate", [[], ["x"]])
def test_an_array_is_read_rightly_however_it_lies(program, arrange, donate):
    x = arrange(counting())
    wanted = 2 * np.array(x, np.float32)
    (y,) = eggja.InferenceSession(program(DOUBLE), donate=donate).run(None, {"x": x})
    np.testing.assert_array_equal(y, wanted, strict=True)
    if not donate:
        np.testing.assert_array_equal(2 * np.array(x), wanted)


def test_every_element_type_goes_in_and_comes_out(program):
    names = ["bool", "f16", "f32", "f64", *(f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64))]
    text = "".join(f"(input x{name} {name} [3]) (output y{name} (slice 0 1 2 x{name}))" for name in names)
    text += "(input one f32 []) (output scalar (neg one)) (input none f32 [0 2]) (output empty (neg none))"
    feed = {f"x{n}": np.array([1, 0, 1], "?" if n == "bool" else f"{n[0]}{int(n[1:]) // 8}") for n in names}
    wanted = [value[1:] for value in feed.values()] + [np.float32(-2), np.zeros((0, 2), np.float32)]
    outputs = eggja.InferenceSession(program(text)).run(None, {**feed, "one": 2, "none": wanted[-1]})
    for got, value in zip(outputs, wanted, strict=True):
        np.testing.assert_array_equal(got, value, strict=True)


def test_outputs_are_the_callers_and_outlive_the_session(program):
    session = eggja.InferenceSession(program(DOUBLE))
    outputs = [session.run(None, {"x": counting() + step})[0] for step in range(5)]
    del session
    gc.collect()
    for step, y in enumerate(outputs):
        y += 1
        np.testing.assert_array_equal(y, 2 * (counting() + step) + 1)


def test_a_donated_array_is_overwritten_where_it_lies(program):
    session = eggja.InferenceSession(program(STEP), donate=["past_*"])
    feed = {"past_k": counting(), "past_v": counting(), "step": np.ones((4, 6), np.float32)}
    k, v = session.run(None, feed)
    assert np.shares_memory(k, feed["past_k"]) and np.shares_memory(v, feed["past_v"])
    np.testing.assert_array_equal([k, v], [counting() + 1, counting() - 1])


def test_a_donated_array_that_is_fed_twice_is_left_alone(program):
    session, x = eggja.InferenceSession(program(STEP), donate=["past_*"]), counting()
    same = np.frombuffer(x.data, np.float32).reshape(4, 6)
    k, v = session.run(None, {"past_k": x, "past_v": x, "step": same})
    np.testing.assert_array_equal([k, v, x], [2 * counting(), counting() - counting().reshape(6, 4).T, counting()])


def test_threads_and_a_forked_child_share_a_session():
    session, theirs = eggja.InferenceSession(DENSE), onnxruntime.InferenceSession(DENSE)
    feeds = [dense_feed(batch) for batch in (2, 5)] * 100
    wanted = [theirs.run(["y"], feed)[0] for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        for got, value in zip(pool.map(lambda feed: session.run(["y"], feed)[0], feeds), wanted, strict=True):
            np.testing.assert_allclose(got, value, rtol=1e-6)

    def answer():
        np.testing.assert_allclose(session.run(["y"], feeds[0])[0], wanted[0], rtol=1e-6)

    child = multiprocessing.get_context("fork").Process(target=answer)
    child.start()
    child.join()
    assert child.exitcode == 0
