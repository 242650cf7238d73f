"""The shipped plugin for int8 weights, against NumPy."""

import numpy as np
import pytest

RNG = np.random.default_rng(8)
EPSILON = {"fp16": 2.0**-11, "bf16": 2.0**-8, "fp32": 2.0**-22}

pytestmark = pytest.mark.parametrize("dtype", ["fp16", "bf16"])


@pytest.fixture
def gpu(daemon):
    if daemon.status()["devices"][0]["device"] == "cpu":
        pytest.skip("needs a GPU")
    return daemon


def factors(m, n, k):
    """Every sum of these is exact in fp32, in any order."""
    return (RNG.integers(-8, 9, (m, k)) / 8).astype(np.float32), RNG.integers(-128, 128, (n, k), np.int8)


def product(a, b):
    return a.astype(np.float64) @ b.T.astype(np.float64)


def run(gpu, dtype, tensors, **keys):
    for name, values in tensors.items():
        np.save(f"{name}.npy", values)
    job = {"op": "gemm", "dtype": dtype, "trans_b": True, "family": f"int8_weights_{dtype}", "out": "y.npy"}
    result = gpu.done(job | {name: f"{name}.npy" for name in tensors} | keys)
    return np.load("y.npy").astype(np.float64), result


def is_plugin_alone(result):
    return result["choice"].startswith("int8_weights") and ">" not in result["choice"]


def test_every_weight_is_widened_exactly_in_every_place(gpu, dtype):
    b = (np.arange(256)[:, None] + 37 * np.arange(64)).astype(np.int8)
    got, result = run(gpu, dtype, {"a": np.eye(64, dtype=np.float32), "b": b})
    assert is_plugin_alone(result)
    assert np.array_equal(got, b.T)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 16), (1, 333, 4112), (7, 50, 528), (13, 4099, 2064), (29, 130, 1040), (150, 77, 4096)]
)
def test_every_kernel_offered_for_a_ragged_product_is_right(gpu, dtype, m, n, k):
    a, b = factors(m, n, k)
    got, result = run(gpu, dtype, {"a": a, "b": b}, out_dtype="fp32", tune="now")
    assert np.array_equal(got, product(a, b))
    [record] = [record for record in gpu.ask("tunings", "show", result["key"]) if record["in_use"]]
    assert any(one["plan"].startswith("int8_weights") for one in record["candidates"])
    assert [one for one in record["candidates"] if one.get("rejected")] == []


@pytest.mark.parametrize(
    ("vector_dtype", "out_dtype", "scales"),
    [("f2", "fp16", (11, 45)), ("f4", "bf16", (1, 45)), ("f8", "fp32", (11, 1))],
)
def test_scales_alpha_and_bias_are_fused(gpu, dtype, vector_dtype, out_dtype, scales):
    a, b = factors(11, 45, 1552)
    scale_a, scale_b = (RNG.uniform(0.05, 0.2, size).astype(vector_dtype) for size in scales)
    bias = RNG.uniform(-9, 9, 45).astype(vector_dtype)
    tensors = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "bias": bias}
    got, result = run(gpu, dtype, tensors, alpha=-0.75, out_dtype=out_dtype)
    assert is_plugin_alone(result)
    want = -0.75 * product(a, b) * scale_a[:, None] * scale_b + bias
    np.testing.assert_allclose(got, want, rtol=2 * EPSILON[out_dtype], atol=1e-5)


def test_fkq_pads_and_finishes_what_the_plugin_declines(gpu, dtype):
    a, b = factors(5, 40, 1001)
    c = RNG.integers(-99, 99, (5, 40)).astype(np.float32)
    got, result = run(gpu, dtype, {"a": a, "b": b, "c": c}, activation="relu", out_dtype="fp32")
    assert not is_plugin_alone(result)
    assert np.array_equal(got, np.maximum(product(a, b) + c, 0))


def test_rounded_sums_have_the_same_bits_on_every_run(gpu, dtype):
    tensors = {"a": RNG.normal(size=(16, 8192)).astype(np.float32), "b": factors(1, 96, 8192)[1]}
    first, *others = (run(gpu, dtype, tensors, out_dtype="fp32")[0] for _ in range(3))
    assert all(np.array_equal(first, other) for other in others)
