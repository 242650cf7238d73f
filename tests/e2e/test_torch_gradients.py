"""PyTorch's autograd through the package's operations."""

import pytest
from python_package import fkq, own_places  # noqa: F401
from torch_setup import DEVICE, HAS_TORCH, needs_torch

if HAS_TORCH:
    import torch
    from torch.nn import functional as F

pytestmark = needs_torch
LAST = {"layout": "nhwc"}
# The operation, the shapes of its tensors with the factors first, and its other keys.
CALLS = [
    ("gemm", {"a": (3, 4), "b": (4, 2), "bias": (2,), "c": (3, 1)}, {"alpha": 0.5, "beta": -2, "activation": "GELU"}),
    ("gemm", {"a": (2, 4, 3), "b": (2, 4), "scale_a": (3,), "scale_b": (1,)}, {"trans_a": True, "trans_b": True}),
    ("gemm", {"a": (2, 1, 2, 3), "b": (3, 3, 4), "c": (4,)}, {"split": [1, 3], "beta": 0, "activation": "swish"}),
    ("gemm", {"a": (3,), "b": (2, 3, 4), "scale_b": (4,), "c": (2, 4)}, {"activation": "relux", "clip": 1.5}),
    ("gemm", {"a": (2, 4, 3), "b": (3,), "scale_a": (4,)}, {}),
    ("gemm", {"a": (3,), "b": (3,)}, {"activation": "sigmoid"}),
    ("conv", {"x": (2, 2, 7), "w": (3, 2, 3), "bias": (3,), "scale": (3,)}, {"stride": 2, "activation": "tanh"}),
    (
        "conv",
        {"x": (1, 4, 3, 4), "w": (2, 2, 2, 2), "residual": (1, 2, 2, 2)},
        LAST | {"padding": "same", "stride": 2, "groups": 2},
    ),
    ("conv", {"x": (1, 4, 2), "w": (3, 2, 2), "scale": (3,)}, LAST | {"w_layout": "nchw", "split": [1, 2], "alpha": 3}),
    ("conv", {"x": (1, 1, 3, 2, 3), "w": (2, 1, 2, 1, 2)}, {"padding": [[0, 1], 0, [2, 0]], "dilation": 2}),
    (
        "conv_transpose",
        {"x": (1, 2, 2, 3), "w": (2, 1, 3, 2), "bias": (2,)},
        {"stride": 2, "padding": 1, "output_padding": [1, 0], "groups": 2},
    ),
    ("conv_transpose", {"x": (2, 3, 2), "w": (2, 3, 1), "scale": (1,)}, LAST | {"stride": 2, "padding": "same"}),
    (
        "conv_transpose",
        {"x": (1, 3, 2, 2), "w": (2, 2, 2, 1), "scale": (1,)},
        LAST | {"dilation": 3, "output_padding": [2, 1]},
    ),
    (
        "conv_backward_data",
        {"dy": (2, 3, 2), "w": (3, 2, 3), "residual": (2, 2, 6)},
        {"x_shape": [2, 2, 6], "stride": 2},
    ),
    ("conv_backward_weight", {"x": (2, 5, 2), "dy": (2, 4, 3)}, LAST | {"w_shape": [3, 2, 2], "split": [2, 1]}),
]


def leaf(*shape, dtype=None):
    return torch.randn(shape).to(DEVICE, dtype or torch.float64).requires_grad_()


@pytest.mark.parametrize(("operation", "shapes", "keys"), CALLS)
def test_first_and_second_derivatives_match_finite_differences(operation, shapes, keys):
    def function(first, second, *others):
        given = dict(zip(list(shapes)[2:], others, strict=True))
        result = getattr(fkq, operation)(first, second, **given, **keys)
        return tuple(result) if "split" in keys else result

    torch.manual_seed(0)
    leaves = [leaf(*shape) for shape in shapes.values()]
    with torch.no_grad():
        unrecorded = function(*leaves)
    torch.testing.assert_close(function(*leaves), unrecorded)
    assert torch.autograd.gradcheck(function, leaves, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(function, leaves, nondet_tol=1e-12)


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_gradients_have_pytorchs_values_and_their_tensors_layout(layout):
    x, w, rows = leaf(2, 4, 6, 5), leaf(8, 4, 3, 3), leaf(7, 3)
    x, w = (one.detach().contiguous(memory_format=getattr(torch, layout)).requires_grad_() for one in (x, w))
    for ours, theirs, leaves in [
        (fkq.conv(x, w, activation="relu6"), F.relu6(F.conv2d(x, w)), (x, w)),
        (fkq.gemm(w.detach(), rows.T), F.linear(w.detach(), rows), (rows,)),
    ]:
        got, expected = (torch.autograd.grad(one.square().sum(), leaves) for one in (ours, theirs))
        torch.testing.assert_close(got, expected)
        assert [one.stride() for one in got] == [one.stride() for one in leaves]


def test_a_gradient_passes_int8_weights_and_a_wider_result():
    a, scale = leaf(5, 16, dtype=torch.bfloat16), leaf(8, dtype=torch.float32)
    b = torch.randint(-127, 128, (8, 16), dtype=torch.int8, device=DEVICE)
    ours = fkq.gemm(a, b, trans_b=True, scale_b=scale, alpha=1 / 128, out_dtype="fp32")
    theirs = a.float() @ b.float().T * scale / 128
    got, expected = (torch.autograd.grad(one.sum(), (a, scale)) for one in (ours, theirs))
    torch.testing.assert_close(got, expected, rtol=0.03, atol=0.03)


def test_a_wider_addend_has_its_gradient_summed_in_its_own_type():
    ones = torch.ones(4, 1, 200, 200, dtype=torch.float16, device=DEVICE)
    bias, c = leaf(1, dtype=torch.float32), leaf(1, 1, dtype=torch.float32)
    of_conv = torch.autograd.grad(fkq.conv(ones, ones[:1, :, :1, :1], bias=bias).float().sum(), bias)
    rows = ones.view(-1, 1)[:1001].bfloat16()
    of_gemm = torch.autograd.grad(fkq.gemm(rows, rows[:1], bias=bias, c=c).float().sum(), (bias, c))
    assert [gradient.item() for gradient in (*of_conv, *of_gemm)] == [160000, 1001, 1001]
    offsets = torch.tensor([1001], dtype=torch.int32, device=DEVICE)
    of_experts = torch.autograd.grad(fkq.gemm(rows, rows[None, :1], offsets=offsets, bias=c).float().sum(), c)
    assert of_experts[0].item() == 1001


@pytest.mark.parametrize(
    ("weight", "dy", "keys"),
    [
        (2**-7, 2**7, {"scale_b": 2**10}),
        (2**14, 2**-14, {"scale_b": 2**-14}),
        (2**10, 2**-10, {"scale_b": 2**10}),
        (2**-10, 2**17, {"out_dtype": "fp32"}),
    ],
)
@pytest.mark.parametrize("has_offsets", [False, True])
def test_a_gradient_that_fits_fp16_does_not_leave_its_range_on_the_way(weight, dy, keys, has_offsets):
    def half(value, *shape):
        return torch.full(shape, value, dtype=torch.float16, device=DEVICE)

    scale = keys.get("scale_b", 1)
    a, b = half(2**-10, 1, 1).requires_grad_(), half(weight, 1, 1)
    if "scale_b" in keys:
        keys = {"scale_b": half(scale, 1)}
    if has_offsets:
        b, keys = b[None], keys | {"offsets": torch.ones(1, dtype=torch.int32, device=DEVICE)}
    y = fkq.gemm(a, b, **keys)
    assert torch.autograd.grad(y, a, torch.full_like(y, dy))[0].item() == dy * scale * weight


@pytest.mark.parametrize("has_offsets", [False, True])
def test_alpha_and_beta_come_before_an_fp16_gradient_is_rounded(has_offsets):
    a = torch.full((4, 1), 2**4, dtype=torch.float16, device=DEVICE)
    b, c = leaf(*[1] * (2 + has_offsets), dtype=torch.float16), leaf(1, 1, dtype=torch.float16)
    keys = {"offsets": torch.tensor([4], dtype=torch.int32, device=DEVICE)} if has_offsets else {}
    y = fkq.gemm(a, b, c=c, alpha=2**-10, beta=2**-4, **keys)
    assert [one.item() for one in torch.autograd.grad(y, (b, c), torch.full_like(y, 2**15))] == [2**11, 2**13]


def test_an_addend_may_change_before_the_backward_pass_but_not_a_factor():
    a, b, c = leaf(3, 3), leaf(3, 3).clone(), leaf(3, 3).clone()
    y = fkq.gemm(a, b, c=c).sum()
    c.zero_()
    torch.testing.assert_close(torch.autograd.grad(y, a, retain_graph=True)[0], b.sum(1).expand(3, 3))
    b.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"activation": "rleu"}, "rleu"),
        ({"activation": "relux"}, "needs the key clip"),
        ({"activation": "relu", "clip": 2}, "only relux takes it"),
        ({"split": [1, 1]}, "split"),
        ({"out_dtype": "int8"}, "cannot pass on"),
        ({"bias": [1, 2, 3]}, "bias is a list"),
    ],
)
def test_a_bad_call_is_refused_as_it_is_without_gradients(keys, message):
    with pytest.raises(fkq.Error, match=message):
        fkq.gemm(leaf(3, 3), leaf(3, 3), **keys)


def test_a_transform_that_would_not_see_the_call_is_refused():
    with pytest.raises(fkq.Error, match="wrapped"):
        torch.func.grad(lambda a: fkq.gemm(a, a).sum())(leaf(3, 3).detach())
    with pytest.raises(fkq.Error, match="wrapped"):
        torch.autograd.functional.jacobian(lambda a: fkq.gemm(a, a), leaf(3, 3), vectorize=True)
