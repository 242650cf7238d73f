"""`fkq.torch.optimize`: whole models."""

import collections
import copy
import io
import json
import math
import subprocess
import sys

import pytest
from conftest import ROOT
from optimizing import fusions, optimized
from python_package import environment, fkq, own_places  # noqa: F401
from test_torch_side_effects import branches_on_values
from torch_models import (
    TOLERANCE,
    assert_same,
    conv,
    count_fused,
    images,
    model_of,
    normed,
    operators_of,
    residual_network,
)
from torch_setup import DEVICE, DTYPE, HAS_TORCH, needs_gpu, needs_torch

if HAS_TORCH:
    import torch
    from torch import nn
    from torch.nn import functional as F

pytestmark = needs_torch

TIE_SHARE, TIE_US = 0.02, 0.3


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_model_is_fused(channels_last):
    model, x = residual_network(), images(2, 3, 12, 12)
    fast = optimized(model, x, channels_last)
    activations = ["relu6", None, "relu", "silu", "gelu_tanh", "relux"]
    assert fusions(fast) == [(name == "relu", name) for name in activations]
    names = ["stem.0", "shortcut", "conv", "depthwise.0", "head.0", "head.3"]
    assert [row["layers"] for row in fast.report] == [[name] for name in names]
    assert {row["job"].get("layout") for row in fast.report[:4]} == {"nhwc" if channels_last else None}
    operators = collections.Counter(operators_of(fast, x))
    # One serves the norms that follow a bias, and one the other.
    assert operators["fkq::norm_factors"] == 2
    assert not any(word in name for name in operators for word in ("batch_norm", "add", "clone", "relu"))


def test_jobs_are_the_problems_that_run():
    model, x = normed(), images()
    jobs = json.loads(json.dumps(fkq.torch.jobs(model, x, channels_last=True)))
    keys = [fkq.tune(job, tune="off", device=DEVICE)["key"] for job in jobs]
    assert keys == [row["key"] for row in optimized(model, x).report]
    twice = model_of(lambda self, x: self.b(self.a(x)), a=conv(), b=conv())
    assert [job["calls"] for job in fkq.torch.jobs(twice, images())] == [2]


def test_other_sizes_and_autocast_use_fkq():
    model, x = residual_network(), images(2, 3, 12, 12)
    fast = optimized(model, x)
    for other in (images(3, 3, 9, 14), images(5, 3, 16, 11)):
        assert_same(fast, model, other)
        assert count_fused(fast, other) == 6
    assert len(fast.adapt(other, tune="off", race=False).report) == 12

    model, x = normed().float(), images().float()
    fast = optimized(model, x)
    with torch.autocast(DEVICE, torch.bfloat16), torch.no_grad():
        torch.testing.assert_close(fast(x), model(x), rtol=0.05, atol=0.05)
        assert count_fused(fast, x) == 2


def test_the_layers_of_a_sequential_model_keep_their_places():
    fast = optimized(normed(), images())
    assert fast[0].weight is next(fast.parameters())


def test_copies_and_pickles_use_fkq_and_their_own_weights():
    model, x, file = normed(), images(), io.BytesIO()
    fast = optimized(model, x)
    torch.save(fast, file)
    file.seek(0)
    with torch.inference_mode():
        made_in_inference_mode = copy.deepcopy(fast)
    copies = [copy.deepcopy(fast), torch.load(file, weights_only=False), made_in_inference_mode]
    next(fast.parameters()).zero_()
    for one in copies:
        assert_same(one, model, x)
        assert count_fused(one, x) == 2


def test_what_the_first_release_saved_still_loads():
    """The file holds an optimized residual block with a linear head, its state dict, an input and the output."""
    saved = torch.load(ROOT / "tests/e2e/fixtures/optimized-0.1.0.pt", weights_only=False)
    fast, x, weights = saved["model"], saved["x"], copy.deepcopy(saved["weights"])
    torch.testing.assert_close(fast.adapt(x, tune="off", race=False)(x), saved["y"])
    assert count_fused(fast, x) == 3

    nested = {f"0.{key}": value for key, value in weights.items()}
    for module, state in ((fast, weights), (nn.Sequential(fast), nested)):
        for parameter in fast.parameters():
            parameter.zero_()
        module.load_state_dict(state)
        torch.testing.assert_close(fast(x), saved["y"])


def new_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


def test_activations_are_known_by_what_they_compute():
    spellings = [
        (new_gelu, "gelu_tanh"),
        (lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))), "gelu"),
        (lambda x: x * x.sigmoid(), "silu"),
        (lambda x: x.relu().clamp(max=0.5), "relux"),
        (lambda x: F.relu6(x) + 1, "relu6"),
        (lambda x: x.float().tanh().to(DTYPE), "tanh"),
        (lambda x: x * (1.702 * x).sigmoid(), None),
        (lambda x: x.clamp(min=1e-12), None),
        (lambda x: x.clamp(-1, 1e4), None),
        (F.leaky_relu, None),
    ]

    def forward(self, x):
        return [activate(layer(x)) for layer, (activate, _) in zip(self.layers, spellings, strict=True)]

    model = model_of(forward, layers=nn.ModuleList(nn.Linear(8, 8 + width) for width in range(len(spellings))))
    assert fusions(optimized(model, images(4, 8))) == [(False, name) for _, name in spellings]


def test_steps_are_fused_through_views():
    def forward(self, x):
        y = torch.addmm(self.a.bias, x.permute(0, 2, 3, 1).reshape(-1, 8), self.a.weight).view(2, 6, 6, 8)
        return F.dropout(y.permute(0, 3, 1, 2) * self.b.bias.view(1, -1, 1, 1), training=False) + x

    fast = optimized(model_of(forward, a=nn.Linear(8, 8), b=nn.Linear(8, 8)), images())
    assert fusions(fast) == [(True, None)]
    assert fast.report[0]["layers"] == ["a"]


def test_a_residual_may_depend_on_the_size_of_the_product():
    def forward(self, x):
        y = self.a(x)
        return (y + F.interpolate(x[..., ::2, ::2], size=y.shape[2:])).relu()

    model = model_of(forward, a=conv())
    fast = optimized(model, images())
    for size in (8, 11):
        assert_same(fast, model, images(2, 8, size, size + 1))
    assert {"fkq::conv", "aten::upsample_nearest2d"} <= set(operators_of(fast, images(2, 8, 9, 7)))


def step_with_a_fused_optimizer(model):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD(model.parameters(), lr=0.125, fused=True).step()


def assign_a_vector(model):
    count = sum(parameter.numel() for parameter in model.parameters())
    nn.utils.vector_to_parameters(torch.linspace(-0.1, 0.1, count).to(DEVICE, DTYPE), model.parameters())


def test_changes_take_effect_by_any_route():
    model, x = model_of(lambda self, x: self.n(self.a(x)) * self.factor, a=conv(), n=nn.BatchNorm2d(8)), images()
    model.factor = 2
    with torch.inference_mode():
        fast = optimized(model, x)
    changes = [
        lambda one: one.a.weight.data.mul_(2),
        lambda one: one.n.running_var.data.add_(1),
        lambda one: one.n.weight.detach().numpy().fill(3) if DEVICE == "cpu" else one.n.weight.data.fill_(3),
        step_with_a_fused_optimizer,
        assign_a_vector,
        lambda one: setattr(one.a, "weight", nn.Parameter(one.a.weight.flip(0), requires_grad=False)),
        lambda one: setattr(one, "factor", 3),
        lambda one: one.a.register_forward_hook(lambda module, given, out: -out),
    ]
    for change in changes:
        change(model), change(fast)
        assert_same(fast, model, x)
        assert count_fused(fast, x) == 1


def test_checkpoints_load_both_ways():
    model, other, x = normed(), normed(), images()
    fast = optimized(model, x)
    assert list(dict(fast.named_parameters())) == list(dict(model.named_parameters()))
    fast.load_state_dict(other.state_dict())
    assert_same(fast, other, x)
    other.load_state_dict(model.state_dict())
    nn.Sequential(fast).load_state_dict(nn.Sequential(other).state_dict())
    assert_same(fast, model, x)
    other = normed()
    other.load_state_dict(fast.state_dict())
    assert_same(other, model, x)


@needs_gpu
def test_a_captured_call_reads_the_weights_of_each_replay():
    model, x = residual_network(), images(2, 3, 12, 12)
    fast, graph = optimized(model, x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = fast(x)
    for one in (fast, model):
        one.note = "changed"
        one.norm.running_mean.add_(1)
        one.conv.weight.data.neg_()
        one(x)
    torch.cuda.empty_cache()
    graph.replay()
    torch.testing.assert_close(y, model(x), rtol=TOLERANCE, atol=TOLERANCE)


def test_deterministic_models_give_the_same_bits():
    model, x = normed(), images(3, 8, 6, 6)
    torch.use_deterministic_algorithms(True)
    try:
        outputs = [fkq.torch.optimize(model, x)(x) for _ in range(3)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(one, outputs[0]) for one in outputs)


def test_many_models_do_not_use_up_dynamos_compilations():
    for width in range(1, 11):
        model = model_of(branches_on_values, a=conv(8, width))
        assert count_fused(optimized(model, images()), images()) == 1


def test_a_shared_layer_gets_each_of_its_norms():
    def forward(self, x):
        return self.m(self.a(x)), self.n(self.a(x)).tanh()

    model = model_of(forward, a=conv(), m=nn.BatchNorm2d(8), n=nn.BatchNorm2d(8))
    assert fusions(optimized(model, images())) == [(False, None), (False, "tanh")]


def test_a_tokenizers_output_is_an_example():
    def forward(self, x, mask=None):
        return self.a(x).relu() if mask is None else self.a(x) * mask

    model, example = model_of(forward, a=conv()), collections.UserDict(x=images(), mask=images())
    fast = fkq.torch.optimize(model, example, tune="off", race=False)
    assert fusions(fast) == [(False, None)]
    assert_same(fast, model, **example)
    assert_same(fast, model, images())


def test_it_stays_in_evaluation_mode_inside_a_model_that_is_trained():
    model, x = normed(), images()
    parent = nn.Sequential(optimized(model, x), nn.Linear(4, 1).to(DEVICE, DTYPE)).train()
    parent(x).sum().backward()
    assert parent[1].weight.grad is not None
    assert_same(parent[0], model, x)


def test_what_needs_a_gradient_gets_it():
    model, x = normed(), images().requires_grad_()
    fast = optimized(model, x.detach()).requires_grad_()
    got, expected = (torch.autograd.grad(one(x).sum(), [x, *one.parameters()]) for one in (fast, model))
    torch.testing.assert_close(got, expected, rtol=TOLERANCE, atol=TOLERANCE)


@pytest.mark.filterwarnings("ignore")
def test_a_tangent_is_carried_forward():
    from torch.autograd import forward_ad

    model, x = normed(), images()
    fast = optimized(model, x)
    with torch.no_grad(), forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        got, expected = (forward_ad.unpack_dual(one(dual)).tangent for one in (fast, model))
    assert expected is not None
    torch.testing.assert_close(got, expected, rtol=TOLERANCE, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("make", "shape", "layers"),
    [
        (lambda: nn.Sequential(nn.Linear(16, 3), nn.BatchNorm1d(3)), (2, 3, 16), {"0"}),
        (lambda: nn.Conv1d(4, 8, 4, padding="same", dilation=3), (2, 4, 20), {""}),
        (lambda: nn.Sequential(nn.Conv3d(4, 8, 2), nn.BatchNorm3d(8)), (2, 4, 5, 5, 5), {"0"}),
        (lambda: conv(padding_mode="reflect"), (8, 6, 6), {""}),
        (lambda: nn.utils.parametrizations.weight_norm(conv()), (2, 8, 6, 6), {""}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_other_layers_use_fkq(make, shape, layers):
    fast = optimized(model_of(lambda self, x: self.a(x), a=make()).a, images(*shape))
    assert {name for row in fast.report if row["used"] for name in row["layers"]} == layers


@pytest.mark.parametrize("norm_first", [False, True])
def test_attention_layers_use_fkq(norm_first):
    def forward(self, x):
        is_padding = torch.arange(5, device=DEVICE) >= torch.tensor([[5], [3]], device=DEVICE)
        is_later = torch.ones(5, 5, dtype=torch.bool, device=DEVICE).triu(1) if norm_first else None
        return self.b(self.a(x, x, x)[0], is_later, is_padding)

    encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first)
    fast = optimized(model_of(forward, a=nn.MultiheadAttention(16, 2, batch_first=True), b=encoder), images(2, 5, 16))
    assert all(row["used"] for row in fast.report)
    layers = {"a", "a.out_proj", "b.self_attn", "b.self_attn.out_proj", "b.linear1", "b.linear2"}
    assert {name for row in fast.report for name in row["layers"]} == layers


def test_layers_use_fkq_where_their_caller_cannot_be_captured():
    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
            if x.isnan().any():
                break
        return x

    model = model_of(forward, layers=nn.ModuleList([conv(), nn.Linear(6, 4), conv(8, 2)]))
    assert count_fused(optimized(model, images()), images()) == 3


def test_the_report_says_what_was_left_and_why():
    def forward(self, x):
        return torch.compiler.disable(self.hidden)(self.up(self.a(x)))

    fast = optimized(model_of(forward, a=conv(), up=nn.ConvTranspose2d(8, 8, 2, 2), hidden=conv()), images())
    reasons = {name: row.get("reason") for row in fast.report for name in row["layers"]}
    assert reasons["a"] is None
    assert reasons["up"] is None
    assert "Dynamo" in reasons["hidden"]


def test_the_report_tells_a_layer_with_another_operator_from_one_that_did_not_run():
    model = model_of(lambda self, x: self.pair(x, x), pair=nn.Bilinear(6, 6, 4), unused=nn.Bilinear(6, 6, 5))
    reasons = {name: row["reason"] for row in optimized(model, images(2, 8, 6, 6)).report for name in row["layers"]}
    assert reasons["pair"] == "its weights go into no operator that fkq replaces"
    assert "did not run" in reasons["unused"]


def test_a_layer_stays_with_pytorch_unless_fkq_is_faster():
    model, x = normed(), images(7, 8, 6, 6)
    fast = fkq.torch.optimize(model, x, tune="off")
    assert_same(fast, model, x)
    assert len(fast.report) == 2
    for row in fast.report:
        # The host's time breaks a tie on the device.
        is_as_fast = row["fkq_us"] <= (1 + TIE_SHARE) * row["pytorch_us"] + TIE_US
        costs_less = row["fkq_us"] + row["fkq_host_us"] < row["pytorch_us"] + row["pytorch_host_us"]
        assert (is_as_fast and costs_less) if row["used"] else row["reason"], row


def test_an_optimized_model_compiles_whole():
    model, x = normed(), images()
    compiled = torch.compile(optimized(model, x), fullgraph=True, backend="aot_eager")
    assert_same(compiled, model, x)
    assert count_fused(compiled, x) == 2


def test_the_example_searches_only_once(tmp_path):
    for searches in (3, 0):
        example = [sys.executable, ROOT / "docs/examples/model.py"]
        run = subprocess.run(example, env=environment(tmp_path), capture_output=True, text=True, timeout=300)
        assert run.stdout.endswith("correct\n"), run.stderr
        assert (run.stdout.count("searched"), run.stdout.count("stored")) == (searches, 3 - searches)
