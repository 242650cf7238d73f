"""Small models for the tests of `optimize` and of the backend."""

import copy

from torch_setup import DEVICE, DTYPE, HAS_TORCH

if HAS_TORCH:
    import torch
    from torch import nn
    from torch.nn import functional as F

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


def normed():
    layers = nn.Sequential(conv(), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4))
    return model_of(lambda self, x: self.a(x), a=layers).a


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


def operators_of(function, *arguments):
    """The names of the operators that one call runs, without those that they run in turn."""
    with torch.no_grad(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*arguments)
    operators = [event for event in profile.events() if "::" in event.name]
    return [event.name for event in operators if not event.cpu_parent or "::" not in event.cpu_parent.name]


def count_fused(function, *arguments):
    return sum(name in ("fkq::conv", "fkq::gemm") for name in operators_of(function, *arguments))
