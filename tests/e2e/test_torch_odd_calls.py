"""`fkq.torch.optimize`: bad inputs, and calls that Dynamo cannot trace."""

import re
import sys

import pytest
from optimizing import optimized
from python_package import fkq, own_places  # noqa: F401
from torch_models import TOLERANCE, assert_same, conv, count_fused, images, model_of, normed
from torch_setup import DEVICE, DTYPE, HAS_TORCH, needs_torch

if HAS_TORCH:
    import torch
    from torch import nn
    from torch.utils.flop_counter import FlopCounterMode

pytestmark = needs_torch


@pytest.mark.parametrize("has_break", [False, True])
def test_a_bad_input_raises_pytorchs_error_and_later_calls_keep_their_speed(has_break, caplog):
    def forward(self, x, other):
        y = self.a(x).relu()
        if has_break:
            torch._dynamo.graph_break()
        return y + self.b(other)

    model, x = model_of(forward, a=conv(), b=conv()), images()
    fast = fkq.torch.optimize(model, (x, x), tune="off", race=False)
    assert_same(fast, model, x, x)
    for bad in ((x[:, :5], x), (x, x[:, :5]), (x, x.long())):
        with pytest.raises(RuntimeError) as stock:
            model(*bad)
        with pytest.raises(RuntimeError, match=re.escape(str(stock.value)[:20])):
            fast(*bad)
        assert count_fused(fast, x, x) == 2
    larger = images(3, 8, 9, 9)
    assert_same(fast, model, larger, larger)
    assert count_fused(fast, larger, larger) == 2
    assert not [record for record in caplog.records if record.name == "fkq"]


def count_flops(model, x):
    with FlopCounterMode(display=False):
        return model(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "odd_call",
    [
        count_flops,
        lambda model, x: torch.vmap(model)(torch.stack([x, x])),
        lambda model, x: model(x.to_sparse()),
        lambda model, x: model(torch.nested.nested_tensor([x, x[:3]])).unbind(),
        lambda model, x: model(x[:, :15]),
    ],
    ids=["dispatch mode", "vmap", "sparse", "nested", "caught error"],
)
def test_an_odd_call_gives_pytorchs_result_quietly_and_later_calls_keep_their_speed(odd_call, caplog):
    def forward(self, x):
        try:
            return self.b(self.a(x).relu())
        except RuntimeError:
            return x

    model, x = model_of(forward, a=nn.Linear(16, 24), b=nn.Linear(24, 8)), images(4, 16)
    fast = optimized(model, x)
    torch._subclasses.fake_tensor.log.addHandler(caplog.handler)
    try:
        with torch.no_grad():
            torch.testing.assert_close(odd_call(fast, x), odd_call(model, x), rtol=TOLERANCE, atol=TOLERANCE)
    finally:
        torch._subclasses.fake_tensor.log.removeHandler(caplog.handler)
    assert not [record for record in caplog.records if record.exc_info]
    assert count_fused(fast, x) == 2


def test_bad_inputs_do_not_use_up_the_traces(monkeypatch):
    model = normed()
    fast = optimized(model, images())
    monkeypatch.setitem(sys.modules["fkq.torch._capturing"]._settings, "accumulated_recompile_limit", 4)
    for channels in range(9, 15):
        with pytest.raises(RuntimeError, match="channels"):
            fast(images(2, channels, 6, 6))
    assert_same(fast, model, images(3, 8, 6, 6))
    assert count_fused(fast, images(3, 8, 6, 6)) == 2


def test_code_that_dynamo_fails_on_runs_once_a_call_and_is_named_once(caplog):
    def forward(self, x):
        return self.a(x).add_(x.add_(1))

    def fail_once(module):
        patch.undo()
        raise ValueError("a fault of the pass")

    model = model_of(forward, a=conv())
    fast = fkq.torch.optimize(model, images(), tune="off", race=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fkq.torch._capturing.expose_products", fail_once)
        for _ in range(2):
            assert_same(fast, model, images(3, 8, 9, 9))
    [warning] = [record.getMessage() for record in caplog.records if record.name == "fkq"]
    assert "a fault of the pass" in warning
    assert count_fused(fast, images(3, 8, 9, 9)) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_is_no_plain_module_is_refused_by_name():
    with pytest.raises(fkq.Error, match="must be a torch.nn.Module, but is a function"):
        fkq.torch.optimize(lambda x: x, images())
    with pytest.raises(fkq.Error, match="TorchScript"):
        fkq.torch.optimize(torch.jit.trace(conv().to(DEVICE, DTYPE), images()), images())
