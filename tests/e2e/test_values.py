"""Values at the edges: outliers, NaNs, addends that cancel the product, and large integer sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(15)


@pytest.fixture
def on_gpu(daemon):
    if daemon.done({"op": "gemm", "a": [1, 1], "b": [1, 1]})["device"] == "cpu":
        pytest.skip("needs a GPU")


def job_on(op, **keys):
    """A job whose arrays are saved in files."""
    for name, value in keys.items():
        if isinstance(value, np.ndarray):
            np.save(f"{name}.npy", value)
            keys[name] = f"{name}.npy"
    return {"op": op, "out": "y.npy"} | keys


def output_of(daemon, job):
    daemon.done(job)
    return np.load("y.npy")


def correlate(x, w):
    """In float64, a tap at a time, so that each output meets only its own terms."""
    rows, columns = (size - taps + 1 for size, taps in zip(x.shape[2:], w.shape[2:], strict=True))
    x, w = x.astype(np.float64), w.astype(np.float64)
    taps = np.ndindex(w.shape[2:])
    return sum(np.einsum("nchw,kc->nkhw", x[..., r : r + rows, s : s + columns], w[..., r, s]) for r, s in taps)


def assert_errors_follow_own_terms(got, x, w):
    assert (np.abs(got - correlate(x, w)) <= 1e-5 * correlate(np.abs(x), np.abs(w))).all()


def small_values(*shape):
    return (1e-3 * RNG.uniform(-1, 1, shape)).astype(np.float32)


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("keys", [{}, {"tune": "now"}, {"family": "fft"}])
def test_a_huge_column_costs_the_outputs_far_from_it_nothing(daemon, keys):
    x, w = small_values(8, 1, 572, 572), 1e3 * small_values(1, 1, 51, 51)
    x[..., -1] = 1e5
    got = output_of(daemon, job_on("conv", x=x, w=w, **keys))
    assert_errors_follow_own_terms(got[-1:, :, :40], x[-1:, :, :90], w)


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("keys", [{}, {"tune": "now"}, {"family": "cudnn", "tune": "now"}])
def test_one_huge_value_costs_the_other_windows_nothing(daemon, keys):
    x, w = 1e3 * small_values(32, 64, 48, 48), 1e3 * small_values(64, 64, 15, 15)
    x[0, 0, -1, -1] = 1e9
    got = output_of(daemon, job_on("conv", x=x, w=w, **keys))
    assert_errors_follow_own_terms(got[:1, :4], x[:1], w[:4])


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("size", "taps"), [(12, 3), (100, 25)])
def test_a_nan_or_an_infinity_reaches_only_the_windows_that_hold_it(daemon, value, dtype, size, taps):
    x, w = np.ones((2, 1, size, size), dtype), np.ones((1, 1, taps, taps), dtype)
    x[1, 0, 0, 1] = value
    assert_array_equal(output_of(daemon, job_on("conv", x=x, w=w)), correlate(x, w))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("keys", [{}, {"family": "flip"}])
def test_a_nan_or_an_infinity_in_a_weight_meets_nothing_between_the_strides(daemon, value, dtype, keys):
    x, w = np.ones((2, 16, 9, 9), dtype), np.ones((16, 8, 3, 3), dtype)
    w[5, 6, 1, 1] = value
    want = np.zeros((2, 8, 19, 19))
    for r, s in np.ndindex(3, 3):
        want[..., r : r + 17 : 2, s : s + 17 : 2] += w[..., r, s].sum(0)[:, None, None]
    assert_array_equal(output_of(daemon, job_on("conv_transpose", x=x, w=w, stride=2, **keys)), want)


@pytest.mark.usefixtures("on_gpu")
def test_a_nan_spoils_one_output_of_a_transform(daemon):
    x, w = np.ones((8, 1, 572, 572), np.float32), np.ones((1, 1, 51, 51), np.float32)
    x[3, 0, 0, 0] = np.nan
    want = np.full((8, 1, 522, 522), 51.0 * 51)
    want[3, 0, 0, 0] = np.nan
    assert_allclose(output_of(daemon, job_on("conv", x=x, w=w, family="fft")), want, rtol=1e-5)


@pytest.mark.parametrize("activation", ["relu", "relu6", "gelu", "sigmoid"])
def test_no_activation_hides_a_nan(daemon, activation):
    a, b = np.ones((64, 64), np.float16), np.ones((64, 64), np.float16)
    a[5, 9] = np.nan
    got = output_of(daemon, job_on("gemm", a=a, b=b, bias=b[0], activation=activation))
    assert_array_equal(np.isnan(got), np.isnan(a @ b))


def assert_addend_joins_before_rounding(daemon, m, n, k, addend, **keys):
    a, b = np.zeros((m, k), np.float16), np.zeros((k, n), np.float16)
    a[:, :8], b[:8] = 100, 100
    addends = {"c": np.full((m, n), -60000, np.float16), "bias": np.full(n, -60000, np.float16)}
    got = output_of(daemon, job_on("gemm", a=a, b=b, **{addend: addends[addend]}, **keys))
    assert_array_equal(got, np.full((m, n), 20000))


@pytest.mark.parametrize("addend", ["c", "bias"])
@pytest.mark.parametrize("keys", [{}, {"activation": "gelu"}, {"activation": "relu", "family": "unfuse"}])
def test_an_addend_brings_a_product_back_into_fp16s_range(daemon, addend, keys):
    assert_addend_joins_before_rounding(daemon, 20, 53, 24, addend, **keys)


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("addend", ["c", "bias"])
@pytest.mark.parametrize("tune", ["off", "now"])
def test_so_it_does_behind_padding(daemon, addend, tune):
    assert_addend_joins_before_rounding(daemon, 2048, 5003, 768, addend, activation="gelu", tune=tune)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("keys", [{}, {"activation": "relu6"}, {"family": "direct"}])
def test_c_is_not_read_if_beta_is_zero(daemon, dtype, keys):
    a, c = np.eye(16, dtype=dtype), np.full((16, 16), np.nan, dtype)
    assert_array_equal(output_of(daemon, job_on("gemm", a=a, b=2 * a, c=c, beta=0, **keys)), 2 * a)


def test_a_beta_without_c_is_refused(daemon):
    job = {"op": "gemm", "a": [2, 3], "b": [3, 4]}
    assert daemon.refusal(job | {"beta": 2}) == "beta is 2, but there is no c to multiply"
    daemon.done(job | {"beta": 0})


def constant_int8(value, *shape):
    return np.full(shape, value, np.int8)


def test_a_sum_past_int32_fails_its_job(daemon):
    a = constant_int8(-128, 2, 150_000)
    job = job_on("gemm", a=a, b=a, trans_b=True)
    assert "add up to 2457600000, which int32 cannot hold" in daemon.refusal(job)
    assert_array_equal(output_of(daemon, job | {"out_dtype": "fp64"}), np.full((2, 2), 2_457_600_000))

    x = a.reshape(2, 150, 1000)
    assert "add up to 2457600000" in daemon.refusal(job_on("conv", x=x, w=x))


def test_the_least_int32_is_a_sum_like_any_other(daemon):
    a, b = constant_int8(-128, 1, 2**18 + 1), constant_int8(64, 2**18 + 1, 2)
    b[0] = 0
    b[1, 1] = 63
    assert output_of(daemon, job_on("gemm", a=a, b=b)).tolist() == [[-(2**31), -(2**31) + 128]]
    b[0, 0] = 1
    assert "add up to -2147483776" in daemon.refusal(job_on("gemm", a=a, b=b))


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("keys", [{"tune": "now"}, {"family": "cusparselt"}])
def test_large_sums_of_a_sparse_product_are_exact_or_left_to_a_dense_kernel(daemon, keys):
    a, b = RNG.integers(100, 128, (4096, 4096), np.int8), RNG.integers(100, 128, (4096, 4096), np.int8)
    b[:, ::2] = 0
    job = job_on("gemm", a=a, b=b, trans_b=True, sparse="b", **keys) | {"b": {"file": "b.npy", "constant": True}}
    if "family" in keys:
        assert "family cusparselt has no plan" in daemon.refusal(job)
    else:
        assert_array_equal(output_of(daemon, job)[:64], a[:64].astype(np.float64) @ b.T)


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh"])
@pytest.mark.parametrize("addend", [{}, {"bias": {"values": [1]}}], ids=["bare", "bias"])
def test_a_sum_below_the_range_of_fp16_is_activated_to_zero(daemon, activation, addend):
    a, b = np.float16([[300, 1]]), np.float16([[-300], [1]])
    job = job_on("gemm", a=a, b=b, activation=activation, family="unfuse", **addend)
    assert_array_equal(output_of(daemon, job), [[0]])
