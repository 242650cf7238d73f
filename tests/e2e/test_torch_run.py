"""Unchanged PyTorch programs under `fkq run`."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest
from conftest import PROGRAMS, ROOT
from running import Run, command, stock, succeed
from torch_setup import DEVICE, HAS_TORCH, needs_gpu, needs_torch

if HAS_TORCH:
    import torch

pytestmark = needs_torch
SHIMS = pytest.mark.parametrize("shim", [{}, {"FKQ_PYTHON_SHIM": "1"}], ids=["compiled", "python"])
# The CPU's calls are then decided as a GPU's are.
RACING = {"flags": (), "FKQ_RACE_ON_CPU": "1"}


def agreeing_run(scenario, tolerance=1e-4, launcher=(), **options):
    succeed(sys.executable, *launcher, Path(__file__).parent / "programs/scenarios.py", scenario, "stock.pt")
    run = Run("scenarios.py", scenario, "ours.pt", launcher=launcher, **options)
    torch.testing.assert_close(torch.load("ours.pt"), torch.load("stock.pt"), rtol=tolerance, atol=tolerance)
    return run


@pytest.fixture
def private_daemon():
    yield
    command("stop")


@SHIMS
def test_every_way_of_calling_is_taken(shim):
    run = agreeing_run("ways_of_calling", tolerance=0.02, flags=("--take", "all", "--verify"), **shim)
    assert run.taken == run.calls >= 56
    assert ("pass through Python" in run.stderr) == bool(shim)
    assert {"bf16", "fp32"} == {row["job"]["dtype"] for row in run.rows}
    assert any(row["job"].get("activation", "").startswith("gelu") for row in run.rows)
    assert all(row["difference"] < (0.02 if row["job"]["dtype"] == "bf16" else 1e-5) for row in run.rows)
    assert "verified: the largest difference" in run.stderr


@SHIMS
def test_results_have_the_strides_that_pytorch_gives(shim):
    run = agreeing_run("layouts", **shim)
    assert run.taken == run.calls == 20


@SHIMS
def test_grouped_and_scaled_products_are_taken(shim):
    run = agreeing_run("experts_and_scales", tolerance=0.02, flags=("--take", "all", "--verify"), **shim)
    assert (run.taken, run.calls) == (5, 7)
    assert run.reasons() == {"it has an unusual out_dtype", "its groups are not rows of the first factor"}
    assert [row["calls"] for row in run.rows if "offsets" in row.get("job", {})] == [2]


def test_an_output_over_another_view_of_the_addend_raises_pytorchs_error():
    run = agreeing_run("overlapping_addend")
    assert (run.taken, run.reasons()) == (1, {"its output is another view of its addend"})


def test_a_factor_too_small_for_fp32_stays_with_pytorch():
    assert agreeing_run("vanishing_factor").reasons() == {"a factor is outside the range of fp32"}


@SHIMS
def test_pytorchs_own_samples_agree(shim):
    pytest.importorskip("expecttest")
    dtypes = ["float32"] if shim else ["float32", "bfloat16", "float64", "complex64"] + ["float16"] * (DEVICE == "cuda")
    run = Run("opinfo.py", *dtypes, **shim)
    assert int(run.stdout) > 500 * len(dtypes)
    stated = [row for row in run.rows if "job" in row]
    assert len(stated) > 200
    assert all(row["taken"] == row["calls"] for row in stated), [row for row in stated if "reason" in row][:3]


@pytest.mark.parametrize("options", [{}, RACING], ids=["all", "faster"])
def test_checkpointing_of_both_kinds_repeats_the_same_kernels(options):
    run = agreeing_run("checkpointing", **options)
    assert all(row["taken"] in (0, row["calls"]) for row in run.rows)
    assert run.reasons() <= {"PyTorch is faster"}


@SHIMS
def test_training_follows_the_losses_of_stock_pytorch(shim):
    run = agreeing_run("training", flags=("--take", "all", "--verify"), **shim)
    assert run.taken == run.calls
    operations = {row["job"]["op"] for row in run.rows}
    assert operations == {"conv", "conv_transpose", "conv_backward_data", "conv_backward_weight"}
    assert all(row["difference"] <= 1e-4 * row["largest_value"] for row in run.rows)


@SHIMS
def test_any_choice_of_gradients_has_the_values_and_strides_that_pytorch_gives(shim):
    run = agreeing_run("masks", **shim)
    # Eight layers in two layouts. Four of the seven masks ask for each of the two products.
    assert run.taken == run.calls == 8 * 2 * (1 + 2 * 4)


@SHIMS
def test_the_gradients_of_a_summed_output_are_taken(shim):
    run = agreeing_run("summed_outputs", **shim)
    assert run.taken == run.calls == 2 * 3


def test_gradients_are_raced_and_pytorchs_own_pass_the_check():
    rows = agreeing_run("training", **RACING).rows
    assert all(row["taken"] in (0, row["calls"]) and row["pytorch_us"] > 0 for row in rows)
    assert DEVICE == "cuda" or not any("pytorch_fault" in row for row in rows)


def test_two_ranks_under_torchrun():
    run = agreeing_run("two_ranks", launcher=["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"])
    # Each step of each rank has four layers, each with two gradients. The images need none.
    assert run.taken == run.calls == 2 * 3 * (4 * 3 - 1)


def test_deterministic_runs_give_the_same_bits_and_time_nothing():
    runs = [
        Run("scenarios.py", "deterministic", f"{name}.pt", CUBLAS_WORKSPACE_CONFIG=":4096:8", **RACING) for name in "ab"
    ]
    torch.testing.assert_close(torch.load("a.pt"), torch.load("b.pt"), rtol=0, atol=0)
    stated = [row for row in runs[0].rows if "job" in row]
    assert len(stated) == 5
    assert all(row["job"]["deterministic"] and row["taken"] == row["calls"] and "fkq_us" not in row for row in stated)


def test_the_summary_adds_up_children_however_they_end():
    [row] = Run("scenarios.py", "children").rows
    assert (row["calls"], row["taken"], row["job"]["a"]) == (3, 3, [24, 40])
    assert "reason" not in row


@SHIMS
def test_a_problem_that_comes_once_is_not_checked_and_one_that_repeats_is_raced(shim):
    often, *others = Run("scenarios.py", "once_and_often", **RACING, **shim).rows
    assert often["taken"] == (0 if often["reason"] == "PyTorch is faster" else 9)
    assert min(often["fkq_us"], often["pytorch_us"]) > 0
    assert "pytorch_fault" not in often
    assert all(row["calls"] == 1 and row["taken"] == 0 and "choice" not in row for row in others)
    assert [row["op"] for row in others if "job" not in row] == ["aten::mm"]


def test_by_default_the_cpus_work_stays_with_pytorch():
    run = Run("scenarios.py", "once_and_often", flags=(), TEST_DEVICE="cpu")
    assert (run.calls, run.taken) == (12, 0)
    assert "left 11 calls: it runs on the CPU" in run.stderr


def test_the_closing_lines_account_for_every_call_that_was_left():
    script = """if True:
        import torch
        a = torch.ones(9, 9)
        a.long() @ a.long(), a[:0] @ a, a[:1].expand(9, 9) @ a, torch.addmm(a, a, a, alpha=0)"""
    lines = succeed(PROGRAMS / "fkq", "run", "--take", "all", "--", sys.executable, "-c", script).stderr
    assert lines.count("left 1 call: ") == 3
    assert "left 1 call for other reasons" in lines


def test_the_next_run_starts_with_what_the_daemon_found(private_daemon):
    first = Run("scenarios.py", "sizes", "-", "100", "100", "110")
    assert {row["source"] for row in first.rows} == {"heuristic"}
    command("tune", "--pending")
    listed = {row["key"]: row for row in map(json.loads, command("--json", "tunings", "list").splitlines())}
    assert [listed[row["key"]]["calls"] for row in first.rows] == [2, 1]
    Path("choices.jsonl").write_text(command("tunings", "export"))
    command("stop")

    # Each comes once, so only those that are stored get a plan.
    second = Run("scenarios.py", "sizes", "-", "100", "110", "120", **RACING)
    by_rows = {row["job"]["a"][0]: row for row in second.rows}
    assert "source" not in by_rows[120]
    assert {by_rows[100]["source"], by_rows[110]["source"]} == {"stored", "borrowed"}

    flags = ("--choices", "choices.jsonl")
    third = Run(
        "scenarios.py", "sizes", "-", "100", "120", "5", flags=flags, FKQ_RACE_ON_CPU="1", XDG_STATE_HOME="/none"
    )
    assert sorted((row["job"]["a"][0], row["taken"]) for row in third.rows) == [(5, 0), (100, 1), (120, 1)]
    assert not any("fkq_us" in row for row in third.rows)


def test_a_route_that_wins_clearly_at_two_sizes_serves_a_third_untimed_until_it_is_common(private_daemon):
    sizes = ["136", "144", "152"]
    Run("scenarios.py", "odd_halves", "-", *sizes)
    command("tune", "--pending")
    command("stop")

    def rows_after(*calls):
        return sorted(Run("scenarios.py", "odd_halves", "-", *calls, **RACING).rows, key=lambda row: row["job"]["a"])

    # What the first size saves pays for the checks of the others.
    calls = [sizes[0]] * 300 + sizes
    *raced, third = rows_after(*calls)
    is_clear = all(row["taken"] and row["pytorch_us"] >= 1.1 * row["fkq_us"] for row in raced)
    # A GPU's race may be close, and its calls earn too little time for a late one.
    assert is_clear or DEVICE == "cuda"
    assert (third.get("timed_as") in {row["key"] for row in raced}) == is_clear
    if DEVICE == "cpu":
        assert third["taken"] == 1
        *_, third = rows_after(*calls, *[sizes[-1]] * 1100)
        assert (third["taken"], "timed_as" in third, "fkq_us" in third) == (1101, False, True)


def test_memory_stays_bounded_under_endless_sizes():
    assert Run("scenarios.py", "endless_sizes", flags=(), TEST_DEVICE="cpu").calls == 180 * 300


def first_factors_seen_in(*python_arguments, **variables):
    """Runs Python without `fkq run`, and gives the shape of `a` in each product that fkq then tunes."""
    succeed(sys.executable, *python_arguments, PYTHONPATH=str(ROOT / "cli/python"), FKQ_BIN=str(PROGRAMS), **variables)
    command("tune", "--pending")
    return [json.loads(line)["job"]["a"] for line in command("--json", "tunings", "list").splitlines()]


def test_enable_and_disable_work_without_the_command(private_daemon):
    script = """if True:
        import fkq.torch, torch, os
        def product(rows):
            torch.ones(rows, 8, device=os.environ["TEST_DEVICE"]) @ torch.ones(8, 8, device=os.environ["TEST_DEVICE"])
        fkq.torch.enable(take="all"), product(3), fkq.torch.disable(), product(500)"""
    assert first_factors_seen_in("-W", "error", "-c", script) == [[3, 8]]


def test_a_pytorch_that_lacks_an_operator_has_the_others_replaced(private_daemon):
    """PyTorch 2.9 has no `_scaled_mm_v2`."""
    script = """if True:
        import fkq.torch, torch, os
        aten, find = torch.ops.aten, type(torch.ops.aten).__getattr__
        vars(aten).pop("_scaled_mm_v2", None)
        type(aten).__getattr__ = lambda self, name: find(self, name.replace("_scaled_mm_v2", "no_such_operator"))
        assert not hasattr(aten, "_scaled_mm_v2")
        fkq.torch.enable(take="all")
        torch.ones(3, 8, device=os.environ["TEST_DEVICE"]) @ torch.ones(8, 8, device=os.environ["TEST_DEVICE"])"""
    assert first_factors_seen_in("-c", script, FKQ_PYTHON_SHIM="1") == [[3, 8]]


def test_compiled_code_is_taken():
    run = agreeing_run("compiled")
    assert run.taken == run.calls == 4


@pytest.mark.skipif(importlib.util.find_spec("timm") is None or DEVICE == "cuda", reason="needs timm, and the hub")
@pytest.mark.parametrize("model", ["resnet", "gpt2"])
def test_pretrained_models_give_the_same_results(model):
    counted = int(stock("pretrained.py", model, "stock.pt", "count").stdout)
    run = Run("pretrained.py", model, "ours.pt")
    torch.testing.assert_close(torch.load("ours.pt"), torch.load("stock.pt"), rtol=1e-4, atol=1e-3)
    assert run.taken >= 0.95 * counted > 50


@needs_gpu
def test_tf32_follows_the_flags_at_each_call():
    rows = [row for row in Run("scenarios.py", "tf32").rows if row["job"]["dtype"] == "fp32"]
    assert sorted(("allow_tf32" in row["job"], row["taken"]) for row in rows) == [(False, 2)] * 2 + [(True, 2)] * 2


@needs_gpu
@SHIMS
def test_a_graph_holds_our_kernels_and_nothing_is_checked_while_it_is_captured(shim):
    rows = Run("scenarios.py", "graphs", flags=(), **shim).rows
    [other_threads] = [row for row in rows if row["job"].get("a") == [64, 72]]
    assert other_threads["reason"] == "it had no plan when a graph was captured"


@needs_gpu
def test_the_replays_of_reduce_overhead_hold_our_kernels():
    assert Run("scenarios.py", "reduce_overhead", flags=()).taken > 0


@needs_gpu
def test_a_check_waits_for_memory():
    row = Run("scenarios.py", "short_memory", flags=()).rows[0]
    assert 0 < row["taken"] < 40
    assert row["reason"] == "memory was too short to check its plan"


@needs_gpu
def test_a_wrong_kernel_of_pytorchs_is_reported():
    is_wrong = "11528" not in stock("scenarios.py", "lost_terms").stdout
    run = Run("scenarios.py", "lost_terms", flags=())
    assert ("PyTorch's own kernel fails the check" in run.stderr) == is_wrong
