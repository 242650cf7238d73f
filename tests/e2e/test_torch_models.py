"""`fkq.torch`: whole models."""

import copy
import json
import subprocess
import sys
import types

import pytest
from conftest import ROOT
from python_package import environment, fkq, own_places  # noqa: F401
from torch_setup import DEVICE, DTYPE, HAS_TORCH, needs_torch

if HAS_TORCH:
    import torch
    from torch import nn
    from torch.nn import functional as F

pytestmark = needs_torch
TOLERANCE = 1e-2 if DEVICE == "cuda" else 1e-4


def model_of(forward, **modules):
    """With batch norms that do something."""
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name, module in modules.items():
        model.add_module(name, module)
    for norm in model.modules():
        if getattr(norm, "running_var", None) is not None:
            for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return model.to(DEVICE, DTYPE).eval()


def conv(inputs=8, outputs=8, **options):
    return nn.Conv2d(inputs, outputs, 3, padding=1, **options)


def images(*shape):
    return torch.randn(shape or (2, 8, 6, 6)).to(DEVICE, DTYPE)


def assert_same(fast, model, *arguments, **keywords):
    with torch.no_grad():
        got, expected = (one(*copy.deepcopy(arguments), **keywords) for one in (fast, model))
    torch.testing.assert_close(got, expected, rtol=TOLERANCE, atol=TOLERANCE, check_stride=True)


def optimized(model, example, channels_last=True):
    """fkq runs every layer, and the caller's model stays as it was."""
    before = repr(model), copy.deepcopy(model.state_dict())
    fast = fkq.torch.optimize(model, example, tune="off", race=False, channels_last=channels_last)
    assert repr(model) == before[0]
    torch.testing.assert_close(model.state_dict(), before[1], rtol=0, atol=0, check_stride=True)
    assert_same(fast, model, example)
    return fast


def fusions(fast):
    jobs = [row["job"] for row in fast.report]
    return [("residual" in job or "c" in job, job.get("activation")) for job in jobs]


def residual_network():
    def forward(self, x):
        x = self.stem(x)
        out = self.norm(self.conv(x))
        out += self.shortcut(x)
        out = F.relu(out, inplace=True)
        return self.head(F.adaptive_avg_pool2d(self.depthwise(out), 2).view(x.size(0), -1))

    return model_of(
        forward,
        stem=nn.Sequential(conv(3, bias=False), nn.BatchNorm2d(8), nn.ReLU6(True)),
        conv=conv(8, 16, stride=2),
        norm=nn.BatchNorm2d(16),
        shortcut=nn.Conv2d(8, 16, 1, stride=2),
        depthwise=nn.Sequential(conv(16, 16, groups=16), nn.Dropout(), nn.SiLU()),
        head=nn.Sequential(nn.Linear(64, 24), nn.BatchNorm1d(24), nn.GELU("tanh"), nn.Linear(24, 5), nn.Hardtanh(0, 2)),
    )


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_model_is_fused(channels_last):
    model, x = residual_network(), images(2, 3, 12, 12)
    fast = optimized(model, x, channels_last)
    activations = ["relu6", None, "relu", "silu", "gelu_tanh", "relux"]
    assert fusions(fast) == [(name == "relu", name) for name in activations]
    assert not any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in fast.traced.modules())
    assert {row["job"].get("layout") for row in fast.report[:4]} == {"nhwc" if channels_last else None}


def test_jobs_are_the_problems_that_run():
    model, x = residual_network(), images(2, 3, 12, 12)
    jobs = json.loads(json.dumps(fkq.torch.jobs(model, x, channels_last=True)))
    keys = [fkq.tune(job, tune="off", device=DEVICE)["key"] for job in jobs]
    assert keys == [row["key"] for row in optimized(model, x).report]
    twice = model_of(lambda self, x: self.b(self.a(x)), a=conv(), b=conv())
    assert [job["calls"] for job in fkq.torch.jobs(twice, images())] == [2]


def test_other_inputs_give_right_answers(monkeypatch):
    model, x = residual_network(), images(2, 3, 12, 12)
    fast, launches = optimized(model, x), []
    launch = fkq._library.Plan.launch
    monkeypatch.setattr(fkq._library.Plan, "launch", lambda *given: launches.append(launch(*given)))

    def count_launches(one, example):
        launches.clear()
        assert_same(one, model, example)
        return len(launches)

    other = images(3, 3, 9, 14)
    assert [count_launches(fast, one) for one in (x, images(2, 3, 12, 13)[..., 1:], other)] == [6, 5, 0]
    fast.adapt(other, tune="off", race=False)
    assert [count_launches(fast, one) for one in (x, other)] == [6, 6]
    assert count_launches(copy.deepcopy(fast), x) == 0


def several_users(self, x):
    y = self.a(x)
    return F.relu(y) + y


def overwrites_the_input(self, x):
    x = x * 1
    y = self.a(x)
    return y + x.relu_()


def adds_into_the_other(self, x):
    other = x * 2
    other.add_(self.a(x))
    return other


def adds_through_an_alias(self, x):
    y = alias = self.a(x)
    alias += 1
    return y


def writes_through_a_view(self, x):
    y = self.a(x)
    y.view(2, -1).relu_()
    return y


def writes_to_a_copy(self, x):
    y = self.a(x)
    return y.permute(0, 2, 3, 1).contiguous().relu_().sum(), y.sum()


def scales_through_an_alias(self, x):
    y = alias = self.a(x)
    alias *= x.amax().clamp(min=5) / 5
    return y


def broadcasts(self, x):
    return self.a(x) + x.mean((2, 3), keepdim=True)


def scales_the_residual(self, x):
    return torch.add(self.a(x), x, alpha=2)


def branches_on_values(self, x):
    y = self.a(x).relu()
    return y.view(2, -1) if y.sum() > 0 else y


def reads_the_weights(self, x):
    return self.a(x) * self.a.weight.mean(), F.hardtanh(self.a(x * 2))


@pytest.mark.parametrize(
    "forward",
    [
        several_users,
        overwrites_the_input,
        adds_into_the_other,
        adds_through_an_alias,
        writes_through_a_view,
        writes_to_a_copy,
        scales_through_an_alias,
        broadcasts,
        scales_the_residual,
        branches_on_values,
        reads_the_weights,
    ],
)
def test_what_cannot_be_fused_is_not(forward):
    model = model_of(forward, a=conv())
    fast = optimized(model, images())
    assert fusions(fast) == [(False, None)]
    assert_same(fast, model, images() * 4)


def test_an_activation_that_was_altered_keeps_its_meaning():
    model = model_of(lambda self, x: self.g(self.b(self.f(self.a(x)))), a=conv(), f=nn.ReLU6(), b=conv(), g=nn.ReLU())
    model.f.max_val, model.g.forward = 0.5, torch.abs
    assert fusions(optimized(model, images())) == [(False, "relux"), (False, None)]


def test_the_example_leaves_no_mark_on_a_model_with_state():
    def forward(self, x):
        self.steps += 1
        self.seen.append(x)
        return self.a(x) * len(self.seen) + self.total.add_(1) + self.steps

    model, x = model_of(forward, a=conv()), images()
    model.steps, model.seen = 0, []
    model.register_buffer("total", torch.zeros(1, device=DEVICE, dtype=DTYPE))
    fast = optimized(model, x)
    assert_same(fast, model, x)
    assert (fast.steps, len(fast.seen)) == (2, 2)


def accumulates(self, x):
    total = torch.zeros(2, 8, 6, 6, device=DEVICE, dtype=DTYPE)
    total += self.a(x)
    return total


def remembers(self, x):
    y, last = self.a(x), self.state.last
    self.state.last = y
    return y if last is None else y + last


def caches(self, x):
    self.state.cache["seen"].append(x)
    return self.a(x) * len(self.state.cache["seen"])


@pytest.mark.parametrize("forward", [accumulates, remembers, caches])
def test_calls_share_just_what_they_did_in_the_model(forward):
    model = model_of(forward, a=conv())
    model.state = types.SimpleNamespace(last=None, cache={"seen": []})
    fast = optimized(model, images())
    for _ in range(3):
        assert_same(fast, model, images())


def test_a_model_that_changes_its_parameters_is_refused():
    model = model_of(lambda self, x: self.a(x) + self.a.bias.add_(1).sum(), a=conv())
    with pytest.raises(fkq.Error, match="its own parameters"):
        optimized(model, images())


def test_a_copy_made_in_inference_mode_runs():
    model, x = residual_network(), images(2, 3, 12, 12)
    fast = optimized(model, x)
    with torch.inference_mode():
        assert_same(copy.deepcopy(fast), model, x)


@pytest.mark.parametrize(
    "change",
    [
        lambda one: setattr(one, "factor", 3),
        lambda one: one.n.load_state_dict({"running_mean": torch.zeros(8)}, strict=False),
        lambda one: one.a.register_forward_hook(lambda module, given, out: -out),
    ],
)
def test_a_trace_is_dropped_when_the_model_changes(change):
    model, x = model_of(lambda self, x: self.n(self.a(x)) * self.factor, a=conv(), n=nn.BatchNorm2d(8)), images()
    model.factor = 2
    fast = copy.deepcopy(optimized(model, x))
    change(model), change(fast)
    with pytest.warns(UserWarning, match="has changed"):
        assert_same(fast, model, x)


def test_a_branch_on_the_type_is_not_frozen():
    model = model_of(lambda self, x: self.a(x.to(DTYPE) * (2 if x.dtype is torch.int8 else 1)), a=conv())
    fast = optimized(model, images())
    assert fast.traced is not None
    assert_same(fast, model, images().to(torch.int8))


def test_a_shared_layer_gets_each_of_its_norms():
    def forward(self, x):
        return self.m(self.a(x)), self.n(self.a(x)).tanh()

    model = model_of(forward, a=conv(), m=nn.BatchNorm2d(8), n=nn.BatchNorm2d(8))
    assert fusions(optimized(model, images())) == [(False, None), (False, "tanh")]


def test_optional_arguments_and_hooks_keep_working():
    def forward(self, x, mask=None):
        return self.a(x).relu() if mask is None else self.a(x) * mask

    model, x = model_of(forward, a=conv()), images()
    fast = optimized(model, x)
    assert fusions(fast) == [(False, "relu")]
    assert_same(fast, model, x=x)
    assert_same(fast, model, x, mask=images())
    model.a.register_forward_hook(lambda module, given, out: -out)
    assert fusions(optimized(model, x)) == [(False, None)]


@pytest.mark.parametrize(
    ("make", "shape", "count"),
    [
        (lambda: nn.Linear(16, 8), (2, 3, 16), 1),
        (lambda: nn.Sequential(nn.Linear(16, 3), nn.BatchNorm1d(3)), (2, 3, 16), 1),
        (lambda: nn.Conv1d(4, 8, 4, padding="same", dilation=3), (2, 4, 20), 1),
        (lambda: nn.Sequential(nn.Conv3d(4, 8, 2), nn.BatchNorm3d(8)), (2, 4, 5, 5, 5), 1),
        (lambda: conv(padding_mode="reflect"), (2, 8, 6, 6), 0),
        (lambda: conv(), (8, 6, 6), 0),
        (lambda: nn.utils.weight_norm(conv()), (2, 8, 6, 6), 0),
        (lambda: nn.TransformerEncoderLayer(16, 2, 32), (5, 2, 16), 2),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:.*weight_norm")
def test_other_layers_work(make, shape, count):
    model = model_of(lambda self, x: self.a(x), a=make())
    assert len(optimized(model, images(*shape)).report) == count
    assert len(optimized(model.a, images(*shape)).report) == count


def test_a_known_shape_goes_to_pytorch_where_a_job_would_differ():
    model, x = model_of(lambda self, x: self.a(x), a=nn.Linear(16, 8)).a, images(4, 16)
    fast = optimized(model, x)
    with torch.no_grad():
        with torch.autocast(DEVICE, torch.bfloat16):
            assert fast(x).dtype == torch.bfloat16
        torch.testing.assert_close(torch.vmap(fast)(x.expand(3, 4, 16)), torch.vmap(model)(x.expand(3, 4, 16)))
        nested = torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged)
        torch.testing.assert_close(fast(nested).unbind(), model(nested).unbind())


@pytest.mark.filterwarnings("ignore:the model has changed")
def test_a_weight_that_is_another_view_of_the_same_memory_is_another_weight():
    x, weight = images(4, 8), images(8, 8)
    fast = optimized(nn.Linear(8, 8).to(DEVICE, DTYPE), x)
    fast.model.weight = nn.Parameter(weight, requires_grad=False)
    fast.adapt(x, "off", race=False)
    fast.model.weight = nn.Parameter(weight.T, requires_grad=False)
    assert_same(fast, lambda x: F.linear(x, weight.T, fast.bias), x)


def test_weights_that_come_to_need_gradients_get_them():
    x = images(4, 8)
    fast = optimized(nn.Linear(8, 8).to(DEVICE, DTYPE), x).requires_grad_()
    fast(x).sum().backward()
    assert any(one.grad is not None for one in fast.parameters())


def test_changed_weights_are_not_served_stale():
    model, x = model_of(branches_on_values, a=conv()), images()
    with torch.inference_mode():
        fast = optimized(model, x)
    for one in (fast, model):
        one.a.load_state_dict({"weight": torch.ones_like(model.a.weight) / 8}, strict=False)
    assert_same(fast, model, x)
    with pytest.raises(fkq.Error, match="needs a gradient"):
        fast(x.requires_grad_())


def test_a_layer_stays_with_pytorch_unless_fkq_is_faster():
    model, x = residual_network(), images(2, 3, 12, 12)
    fast = fkq.torch.optimize(model, x, tune="off")
    assert_same(fast, model, x)
    layers = [layer for layer in fast.traced.modules() if getattr(layer, "bindings", None)]
    assert sum(any(layer.bindings.values()) for layer in layers) == sum(
        row["fkq_us"] < row["pytorch_us"] for row in fast.report
    )


def test_the_example_searches_only_once(tmp_path):
    for searches in (3, 0):
        example = [sys.executable, ROOT / "docs/examples/model.py"]
        run = subprocess.run(example, env=environment(tmp_path), capture_output=True, text=True, timeout=300)
        assert run.stdout.endswith("correct\n"), run.stderr
        assert (run.stdout.count("searched"), run.stdout.count("stored")) == (searches, 3 - searches)
