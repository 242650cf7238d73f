"""torch.compile: the backend "fkq", and calls of fkq.gemm and fkq.conv. Inductor is slow, so few tests run it."""

import subprocess
import sys

import pytest
from python_package import environment, fkq, own_places  # noqa: F401
from torch_models import TOLERANCE, assert_same, conv, count_fused, images, model_of, operators_of
from torch_setup import DEVICE, DTYPE, HAS_TORCH, needs_gpu, needs_torch

if HAS_TORCH:
    import torch
    import torch._inductor.cpu_vec_isa
    from torch import nn
    from torch.nn import functional as F

pytestmark = needs_torch


@pytest.fixture(autouse=True)
def fresh_compiler(tmp_path_factory, monkeypatch):
    """Without vectors, Inductor neither probes the processor nor compiles their headers, which takes half a minute."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    monkeypatch.setattr(torch._inductor.cpu_vec_isa, "valid_vec_isa_list", list)
    with torch._inductor.config.patch(cpp_cache_precompile_headers=False, compile_threads=1):
        yield
    torch.compiler.reset()


def block():
    """The last norm follows no product, and is Inductor's."""

    def forward(self, x):
        return self.last((self.layers(x) + x).relu())

    layers = nn.Sequential(conv(), nn.BatchNorm2d(8), nn.SiLU(), conv(), nn.GELU(), conv(), nn.BatchNorm2d(8))
    return model_of(forward, layers=layers, last=nn.BatchNorm2d(8))


def projections():
    def forward(self, x):
        return [layer(x) for layer in self.layers]

    return model_of(forward, layers=nn.ModuleList(nn.Linear(16, width) for width in (8, 8, 16, 8, 24)))


def test_the_backend_fuses_live_weights_at_any_size():
    model = block()
    compiled = torch.compile(model, backend="fkq", dynamic=True, fullgraph=True)
    for x in (images(), images(3, 8, 9, 7)):
        assert_same(compiled, model, x)
        model.layers[1].running_mean.data.add_(1)
        model.layers[0].weight.data.neg_()
    operators = operators_of(compiled, x)
    assert [name for name in operators if name.startswith("fkq")] == ["fkq::norm_factors", *["fkq::conv"] * 3]


def test_freezing_folds_the_norms():
    model, x = block(), images()
    with torch._inductor.config.patch(freezing=True):
        compiled = torch.compile(model, backend="fkq")
        assert_same(compiled, model, x)
        assert [name for name in operators_of(compiled, x) if name.startswith("fkq")] == ["fkq::conv"] * 3


@pytest.mark.parametrize("freezing", [False, True])
def test_products_of_one_input_are_joined(freezing):
    model, x = projections(), images(512, 16)
    with torch._inductor.config.patch(freezing=freezing):
        compiled = torch.compile(model, backend="fkq")
        assert_same(compiled, model, x)
        assert count_fused(compiled, x) == 1


def test_a_gate_is_fused_where_its_halves_are_one_weight():
    """The last two products are gated by their second half, and read elsewhere."""

    def forward(self, x, offsets):
        gate, up = self.layers[0](x).chunk(2, -1)
        sliced = self.layers[1](x[0])
        routed = torch._grouped_mm(x[1].bfloat16(), self.layers[2].weight.bfloat16().view(2, 16, 16).mT, offsets)
        values, late_gate = self.layers[3](x).chunk(2, -1)
        shown, other = self.layers[4](x).chunk(2, -1)
        gated = [up * F.silu(gate), F.gelu(sliced[:, :16]) * sliced[:, 16:], routed[:, :8].relu() * routed[:, 8:]]
        return [*gated, values * F.silu(late_gate), F.silu(shown) * other, shown + 1]

    model = model_of(forward, layers=nn.ModuleList(nn.Linear(16, 32, bias=place == 1) for place in range(5)))
    compiled = torch.compile(model, backend="fkq", fullgraph=True)
    x, offsets = images(2, 24, 16) / 4, torch.tensor([9, 24], dtype=torch.int32, device=DEVICE)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x, offsets), model(x, offsets), rtol=0.02, atol=1e-3, check_stride=True)
    assert operators_of(compiled, x, offsets).count("fkq::gated_gemm") == 3


@pytest.mark.parametrize("way", ["backend", "optimize"])
def test_both_products_of_a_transformers_mixture_of_experts_are_fkqs(way):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=9, num_hidden_layers=1, num_local_experts=5, **sizes)
    config.initializer_range = 0.2
    whole = transformers.AutoModel.from_config(config, experts_implementation="grouped_mm", dtype=torch.bfloat16)
    model, x = whole.layers[0].mlp.to(DEVICE).eval(), images(2, 7, 32).bfloat16()
    fast = torch.compile(model, backend="fkq") if way == "backend" else fkq.torch.optimize(model, x, "off", race=False)
    with torch.no_grad():
        torch.testing.assert_close(fast(x), model(x), rtol=0.03, atol=0.05)
    assert {"fkq::gated_gemm", "fkq::grouped_gemm"} <= set(operators_of(fast, x))
    if way == "optimize":
        assert [row["layers"] for row in fast.report if row["used"] and "offsets" in row["job"]] == [["experts"]] * 2


@needs_gpu
def test_a_grouped_product_of_one_row_keeps_the_padding_that_the_next_one_needs():
    def forward(self, x, up, down, offsets):
        return torch._grouped_mm(torch._grouped_mm(x, up.mT, offsets), down, offsets)

    tensors = [images(*shape).bfloat16() / 4 for shape in ((1, 16), (2, 12, 16), (2, 12, 8))]
    model, given = model_of(forward), (*tensors, torch.tensor([0, 1], dtype=torch.int32, device=DEVICE))
    torch.testing.assert_close(fkq.torch.optimize(model, given, "off")(*given), model(*given), rtol=0.02, atol=0.01)


@pytest.mark.parametrize(("filler", "width", "gates"), [(0, 1, 1), (2, 1, 0), (0, 32, 0)])
def test_only_a_mask_that_zeroes_whole_rows_moves_past_a_gate(filler, width, gates):
    def forward(self, x):
        gate, up = self.layer(x).masked_fill(x[:, :width] > 0, filler).chunk(2, -1)
        return gate.sigmoid() * up

    model, x = model_of(forward, layer=nn.Linear(32, 32)), images(12, 32)
    fast = fkq.torch.optimize(model, x, "off", race=False)
    assert_same(fast, model, x)
    assert operators_of(fast, x).count("fkq::gated_gemm") == gates


def test_a_vocoder_keeps_its_channels_last(monkeypatch):
    """Nine filters or more are copied to that layout together. The CPU would keep its channels first."""
    monkeypatch.setattr("fkq.torch._backend.wants_channels_last", lambda graph: True)
    layers = nn.Sequential(*(nn.Conv1d(8, 8, 2, padding=1) for _ in range(9)), nn.ConvTranspose1d(8, 3, 6, 3, 2))
    model, x = model_of(lambda self, x: self.layers(x), layers=layers), images(2, 8, 5)
    compiled = torch.compile(model, backend="fkq")
    assert_same(compiled, model, x)
    assert count_fused(compiled, x) == 10


def test_a_gemm_with_gradients_is_inductors_and_takes_its_options():
    model, x, graphs = nn.Linear(8, 8, bias=False).to(DEVICE, DTYPE), images(4, 8), []
    compiled = torch.compile(model, backend="fkq", options={"joint_custom_post_pass": graphs.append})
    got, expected = (torch.autograd.grad(one(x), model.weight, x) for one in (compiled, model))
    torch.testing.assert_close(got, expected, rtol=TOLERANCE, atol=TOLERANCE)
    assert_same(compiled, model, x)
    assert count_fused(compiled, x) == 1
    assert len(graphs) == 2


@pytest.mark.parametrize(("layout", "dynamic"), [("contiguous_format", False), ("channels_last", True)])
def test_the_backend_takes_the_convolutions_of_a_training_step(layout, dynamic):
    layers = nn.Sequential(conv(stride=2), nn.Tanh(), nn.ConvTranspose2d(8, 4, 3, 2, output_padding=1, groups=2))
    model = layers.to(DEVICE, DTYPE, memory_format=getattr(torch, layout))
    x = images().contiguous(memory_format=getattr(torch, layout))
    compiled = torch.compile(model, backend="fkq", dynamic=dynamic, fullgraph=True)

    @torch.enable_grad()
    def gradients(function):
        return torch.autograd.grad(function(x).square().mean(), list(model.parameters()))

    torch.testing.assert_close(gradients(compiled), gradients(model), rtol=TOLERANCE, atol=TOLERANCE)
    with fkq.torch._operators.deciding(tune="off", race=False), torch.profiler.profile() as profile:
        gradients(compiled)
    names = [event.name for event in profile.events()]
    assert (names.count("fkq::conv"), names.count("fkq::conv_gradient")) == (2, 3)
    assert DEVICE == "cuda" or not any(name.startswith("aten::conv") for name in names)


def test_a_single_channel_that_lies_last_trains_at_any_size():
    model = nn.Sequential(nn.Conv2d(3, 1, 1), nn.Conv2d(1, 5, 1)).to(DEVICE, memory_format=torch.channels_last)
    compiled = torch.compile(model, backend="fkq")
    for size in ((6, 7), (8, 10), (9, 12)):
        x = torch.randn(2, 3, *size, device=DEVICE).contiguous(memory_format=torch.channels_last)
        ours, theirs = (torch.autograd.grad(one(x).square().mean(), model.parameters()) for one in (compiled, model))
        torch.testing.assert_close(ours, theirs, rtol=0.01, atol=0.01)


def test_a_compiled_call_and_its_gradients_serve_all_sizes():
    w = torch.randn(4, 3, 3, dtype=torch.float64, device=DEVICE, requires_grad=True)
    compiled = torch.compile(lambda x: fkq.conv(x, w), backend="aot_eager", dynamic=True, fullgraph=True)
    with torch._dynamo.config.patch(recompile_limit=1):
        for width in (10, 11, 12):
            x = torch.randn(2, 3, width, dtype=torch.float64, device=DEVICE, requires_grad=True)
            ours, theirs = (torch.autograd.grad(y.square().sum(), (x, w)) for y in (compiled(x), F.conv1d(x, w)))
            torch.testing.assert_close(ours, theirs)


def test_a_group_norm_after_a_stride_trains_at_any_size():
    model = nn.Sequential(conv(stride=2), nn.GroupNorm(2, 8), conv()).to(DEVICE, DTYPE)
    compiled = torch.compile(model, backend="fkq", dynamic=True, fullgraph=True)

    @torch.enable_grad()
    def gradients(function, x):
        return torch.autograd.grad(function(x).square().mean(), list(model.parameters()))

    for size in ((12, 14), (17, 11)):
        x = images(2, 8, *size)
        torch.testing.assert_close(gradients(compiled, x), gradients(model, x), rtol=TOLERANCE, atol=TOLERANCE)


@pytest.mark.parametrize("freezing", [False, True])
def test_a_transposed_convolution_takes_in_its_norm(freezing):
    layers = nn.Sequential(nn.ConvTranspose2d(8, 6, 4, 2, 1, groups=2), nn.BatchNorm2d(6), nn.ReLU())
    model, x = model_of(lambda self, x: self.layers(x), layers=layers), images()
    with torch._inductor.config.patch(freezing=freezing):
        compiled = torch.compile(model, backend="fkq")
        assert_same(compiled, model, x)
        assert count_fused(compiled, x) == 1


@needs_gpu
def test_replays_of_reduce_overhead_hold_our_kernels():
    model, x = block(), images(8, 8, 32, 32)
    compiled = torch.compile(model, backend="fkq", mode="reduce-overhead")
    with fkq.torch._operators.deciding(tune="off", race=False):
        for _ in range(3):
            assert_same(compiled, model, x)
    with torch.no_grad(), torch.profiler.profile() as profile:
        compiled(x)
        torch.cuda.synchronize()
    names = [event.name for event in profile.events()]
    assert "cudaGraphLaunch" in names
    assert "fkq::conv" not in names
    assert sum("fkq::cuda" in name for name in names) >= 3


@pytest.mark.parametrize("imports", ["fkq.torch, torch", "torch, torch._dynamo, fkq"])
def test_importing_fkq_names_the_backend(imports, tmp_path):
    program = f"""
import sys, {imports}
assert ("torch._dynamo" in sys.modules) == ("_dynamo" in "{imports}")
assert "fkq" in torch.compiler.list_backends()
"""
    subprocess.run([sys.executable, "-c", program], env=environment(tmp_path), check=True, timeout=120)


def calls(a, x, w, vector):
    """Every key that decides an output's form."""
    bytes_, out = a.mul(8).to(torch.int8), torch.empty_like(a)
    last = x.contiguous(memory_format=torch.channels_last)
    fkq.gemm(a, a, c=a, beta=0.5, out=out)
    return [
        out,
        fkq.gemm(a, a, trans_a=True, bias=vector, scale_b=vector, alpha=0.5, activation="relux", clip=2),
        fkq.gemm(a.expand(3, -1, -1), a, trans_b=True, out_dtype=torch.float32, tune="off", deterministic=True),
        fkq.gemm(vector, a.T, dtype=DTYPE),
        fkq.call("gemm", a, w.flatten(1), split=[70, 2]),
        fkq.gemm(bytes_, bytes_, trans_b=True),
        fkq.conv(x, w, padding="same", stride=2, bias=vector, scale=vector, activation="silu"),
        fkq.conv(last, w, padding=1, residual=last),
        fkq.conv(last, w[:, :4], padding=[[0, 2], 1], dilation=[1, 2], groups=2, split=[3, 5]),
        fkq.conv(x.permute(0, 2, 3, 1), w, layout="nhwc", w_layout="nchw", padding="valid"),
        fkq.conv_transpose(x, w, stride=2, padding=[[0, 2], 1], output_padding=[1, 0], bias=vector),
        fkq.conv_transpose(last, w[:, :2], stride=3, padding="same", groups=4),
        fkq.conv_backward_data(last, w, [2, 8, 9, 11]),
        fkq.conv_backward_weight(last, x, [8, 8, 3, 3], padding=1, split=[2, 6]),
    ]


@pytest.mark.parametrize(("backend", "dynamic"), [("eager", False), ("aot_eager", True), ("inductor", False)])
def test_calls_compile_whole(backend, dynamic):
    arguments = images(8, 8), images(2, 8, 7, 9), images(8, 8, 3, 3), images(8)
    compiled = torch.compile(calls, backend=backend, dynamic=dynamic, fullgraph=True)
    torch.testing.assert_close(
        compiled(*arguments), calls(*arguments), rtol=TOLERANCE, atol=TOLERANCE, check_stride=True
    )


@pytest.mark.parametrize(("backend", "dynamic"), [("eager", False), ("aot_eager", True)])
def test_compiled_calls_have_their_gradients(backend, dynamic):
    def loss(x, w, bias):
        y = fkq.conv_transpose(fkq.conv(x, w, bias=bias, stride=2, activation="tanh"), w, scale=bias)
        return fkq.gemm(y.flatten(1), y.flatten(1), trans_b=True, alpha=1e-3).square().mean()

    leaves = [one.requires_grad_() for one in (images(), images(8, 8, 3, 3) / 8, images(8))]
    compiled = torch.compile(loss, backend=backend, dynamic=dynamic, fullgraph=True)
    got, expected = (torch.autograd.grad(one(*leaves), leaves) for one in (compiled, loss))
    torch.testing.assert_close(got, expected, rtol=TOLERANCE, atol=TOLERANCE)


def test_a_call_whose_keys_follow_a_changing_size_has_its_gradient():
    def loss(a, b):
        query, key, value = fkq.gemm(a, b, split=[b.shape[1] // 3] * 3, deterministic=b.shape[1] > 15)
        return (query * key + value).sum()

    compiled = torch.compile(loss, backend="aot_eager", dynamic=True, fullgraph=True)
    for columns in (12, 18):
        a, b = images(4, 8), images(8, columns).requires_grad_()
        got, expected = (torch.autograd.grad(one(a, b), b) for one in (compiled, loss))
        torch.testing.assert_close(got, expected, rtol=TOLERANCE, atol=TOLERANCE)


@needs_gpu
def test_compiled_calls_can_be_replayed():
    arguments = images(8, 8), images(2, 8, 7, 9), images(8, 8, 3, 3), images(8)
    compiled = torch.compile(calls, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        torch.testing.assert_close(compiled(*arguments), calls(*arguments), rtol=TOLERANCE, atol=TOLERANCE)


def test_compiled_calls_are_refused_as_others_are():
    compiled = torch.compile(lambda a, **keys: fkq.gemm(a, a, **keys), backend="aot_eager")
    with pytest.raises(fkq.Error, match="rleu"):
        compiled(images(8, 8), activation="rleu")
    with pytest.raises(fkq.Error, match="needs a gradient"):
        compiled(images(8, 8).requires_grad_(), out=images(8, 8))
