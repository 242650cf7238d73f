"""Tensors that stay on a device."""

import random

import numpy as np
import pytest
from conftest import wait_for
from wire import Wire, gemm, integers, memfd

X, W = integers(6, 8), integers(8, 8, seed=1)


def test_a_chain_runs_on_the_device_from_the_command_line(daemon):
    np.save("x.npy", X)
    np.save("w.npy", W)
    assert "@x: fp32 [6, 8], 192 B" in daemon.run("tensor", "put", "x", "x.npy").stdout
    daemon.ask("tensor", "put", "@w", "w.npy")
    jobs = [gemm("@x", "@w", "@h", activation="relu"), gemm("@h", "@w", "@h"), gemm("@h", "w.npy", "y.npy")]
    assert [result["state"] for result in daemon.submit(*jobs)] == ["done"] * 3
    hidden = np.maximum(X @ W, 0) @ W
    assert np.array_equal(np.load("y.npy"), hidden @ W)
    assert daemon.run("tensor", "get", "h", "h.npy").returncode == 0
    assert np.array_equal(np.load("h.npy"), hidden)
    listed = {row["name"]: row for row in daemon.ask("tensor", "list")}
    assert (listed["h"]["shape"], listed["h"]["state"], listed["h"]["uploaded"]) == ([6, 8], "ready", False)
    removal = daemon.run("tensor", "rm", "nothing", "h")
    assert (removal.returncode, removal.stderr) == (1, "fkq: you have no tensor @nothing\n")
    assert "no tensor @h" in daemon.refusal(gemm("@h", "@w"))


def test_print_and_check_see_resident_inputs_and_outputs(daemon, wire):
    wire.put("x", X), wire.put("w", W)
    jobs = [gemm("@x", "@w", "@x"), gemm("@x", "@w", ["@left", "right.npy"], split=[3, 5])]
    first, second = daemon.submit(*jobs, flags=["--check", "--print"])
    assert first["check"]["passed"]
    assert second["check"]["passed"]
    assert first["values"] == (X @ W).tolist()
    assert np.array_equal(np.hstack([wire.get("left"), np.load("right.npy")]), X @ W @ W)


def test_jobs_take_effect_in_order_whatever_their_priorities_and_plans(wire):
    wire.put("x", X), wire.put("w", W)
    wire.done(
        gemm("@x", "@w", "@y", tune="now", priority=-5, alpha=2, activation="relu6"),
        gemm("@y", "@w", "@z", priority=5),
        gemm("@x", "@w", "@y", priority=9),
    )
    assert np.array_equal(wire.get("z"), np.clip(2 * X @ W, 0, 6) @ W)
    assert np.array_equal(wire.get("y"), X @ W)


@pytest.mark.parametrize("devices", [1, 3])
def test_a_random_program_gives_what_running_it_in_order_would(start, devices):
    """Permutations keep every value exact, however long the chains get."""
    daemon = start(workers=devices)
    chance, size = random.Random(devices), 8
    with Wire(daemon) as wire:
        model = {
            f"t{n}": wire.put(f"t{n}", np.eye(size, dtype=np.float32)[chance.sample(range(size), size)])
            for n in range(12)
        }
        for _ in range(12):
            jobs = []
            for _ in range(250):
                a, b, out = (f"t{chance.randrange(12)}" for _ in range(3))
                flip, dtype = chance.random() < 0.2, chance.choice(["fp32"] * 9 + ["fp16"])
                jobs.append(
                    gemm(
                        f"@{a}",
                        f"@{b}",
                        f"@{out}",
                        trans_b=flip,
                        dtype=dtype,
                        out_dtype="fp32",
                        priority=chance.randrange(3),
                    )
                )
                model[out] = model[a] @ (model[b].T if flip else model[b])
            wire.done(*jobs)
            for name, expected in model.items():
                assert np.array_equal(wire.get(name), expected)
            name = f"t{chance.randrange(12)}"
            model[name] = wire.put(name, np.eye(size, dtype=np.float32)[chance.sample(range(size), size)])
        wait_for(lambda: sum(one["resident_bytes"] for one in wire.ask("status")["devices"]) <= devices * 12 * 256)


@pytest.mark.parametrize("flaw", [{"family": "lower"}, {"activation": "magic"}, {"bias": "missing.npy"}])
def test_readers_of_a_failed_writer_fail_and_the_earlier_value_is_kept(daemon, wire, flaw):
    wire.put("y", X), wire.put("w", W)
    results = daemon.submit(gemm("@y", "@w", "@y") | flaw, gemm("@y", "@w", "@z"), gemm("@z", "@w"), gemm([2, 8], "@w"))
    assert [result["state"] for result in results] == ["failed"] * 3 + ["done"]
    assert results[1]["error"]["message"] == f"@y has no value: its writer, job {results[0]['id']}, failed"
    assert "--last-good" in daemon.run("tensor", "get", "y", "y.npy").stderr
    daemon.ask("tensor", "get", "y", "y.npy", "--last-good")
    assert np.array_equal(np.load("y.npy"), X)
    daemon.done(gemm([2, 8], "@w", "@y"))
    daemon.done(gemm("@y", "@w"))


def test_one_failure_passes_along_a_long_chain(wire):
    wire.put("w", W)
    results = wire.run(gemm([8, 8], [8, 8], "@c", family="lower"), *[gemm("@c", "@w", "@c")] * 1500)
    assert {result["error"]["code"] for result in results[1:]} == {"lost_input"}


def test_resident_values_are_rounded_as_files_are(daemon, wire):
    x, w = np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    np.save("x.npy", wire.put("x", x))
    np.save("w.npy", wire.put("w", w))
    for dtype in ("fp16", "bf16", "fp8_e4m3", "fp64", "int8"):
        resident = gemm("@x", {"file": "@w", "constant": False}, "r.npy", dtype=dtype, deterministic=True)
        daemon.done(resident | {"a": {"file": "@x", "constant": False}})
        daemon.done(gemm("x.npy", "w.npy", "f.npy", dtype=dtype, deterministic=True))
        assert np.array_equal(np.load("r.npy"), np.load("f.npy")), dtype
    daemon.ask("tensor", "put", "w", "w.npy", "--dtype", "bf16")
    assert daemon.done(gemm([4, 32], "@w"))["dtype"] == "bf16"


def test_a_weight_tuned_as_constant_serves_the_resident_one(daemon, wire):
    tuned = daemon.done(gemm([5, 24], {"shape": [24, 9], "constant": True}, tune="now", dtype="fp16"))
    x, w = wire.put("x", integers(5, 24, dtype=np.float16)), wire.put("w", integers(24, 9, dtype=np.float16))
    [result] = wire.done(gemm("@x", "@w", "@y"))
    assert (result["key"], result["source"]) == (tuned["key"], "stored")
    assert np.array_equal(wire.get("y"), x @ w)
    w = wire.put("w", integers(24, 9, seed=5, dtype=np.float16))
    wire.done(gemm("@x", "@w", "@y"))
    assert np.array_equal(wire.get("y"), x @ w)


def test_a_resident_sparse_factor_is_checked(wire):
    dense = np.ones((64, 64), np.float16)
    sparse = wire.put("s", dense * np.tile([1, 0, 0, 1], 16).astype(np.float16))
    wire.put("d", dense)
    wire.done(*[gemm("@s", "@d", "@y", sparse="a")] * 2)
    assert np.array_equal(wire.get("y"), sparse @ dense)
    assert "2:4" in wire.run(gemm("@d", "@s", sparse="a"))[0]["error"]["message"]


def test_empty_and_large_tensors_come_back_whole(wire):
    for array in (np.zeros((0, 8), np.float32), integers(1500, 1001)):
        wire.put("t", array), wire.put("eye", np.eye(array.shape[1], dtype=np.float32))
        wire.done(gemm("@t", "@eye", "@copy"))
        assert np.array_equal(wire.get("t"), array)
        assert np.array_equal(wire.get("copy"), array)


def test_an_upload_must_be_sealed_and_of_the_right_size(wire):
    keys = {"name": "bad", "dtype": "fp32", "shape": [4]}
    assert "sealed" in wire.attempt("tensor_put", [memfd(bytes(16))], **keys)["error"]["message"]
    assert "needs 16 bytes" in wire.attempt("tensor_put", [memfd(bytes(8), 14)], **keys)["error"]["message"]
    assert "1 to 1024" in wire.try_put("@", X)["error"]["message"]


def test_quotas_refuse_with_the_figures_and_lose_nothing(start):
    with Wire(start("[quotas]\nresident_bytes = '1KiB'\nresident_tensors = 3")) as wire:
        wire.put("w", W), wire.put("x", X)
        error = wire.try_put("w", integers(16, 16))["error"]
        assert error["code"] == "over_limit"
        assert (
            "you have 448 bytes of resident tensors and this needs 768 more, but your quota is 1024" in error["message"]
        )
        assert "upload of it was refused" in wire.run(gemm("@x", "@w"))[0]["error"]["message"]
        assert np.array_equal(wire.get("w"), W)
        wire.put("w", W)
        assert wire.run(gemm([64, 8], "@w", "@big"))[0]["error"]["code"] == "over_limit"
        assert "3 resident tensors" in wire.run(gemm("@x", "@w", "@y"))[0]["error"]["message"]
        wire.ask("tensor_remove", name="big")
        wire.done(*[gemm("@x", "@w", "@y")] * 20)
        assert np.array_equal(wire.get("y"), X @ W)


def test_a_job_goes_where_its_tensors_are_or_has_them_copied(start):
    with Wire(start(devices="cpu:0,cpu:1")) as wire:
        wire.put("w", W, device="cpu:1"), wire.put("x", X, device="cpu:0")
        results = wire.done(gemm("@x", "@w", "@y"), gemm("@y", "@w", "@z", device="cpu:0"))
        assert [result["device"] for result in results] == ["cpu:1", "cpu:0"]
        assert np.array_equal(wire.get("z"), X @ W @ W)
        assert {row["name"]: sorted(row["devices"]) for row in wire.ask("tensor_list")["tensors"]}["w"] == [
            "cpu:0",
            "cpu:1",
        ]
        assert {result["device"] for result in wire.done(*[gemm([8, 8], [8, 8])] * 10)} == {"cpu:0", "cpu:1"}


def test_a_writer_that_is_not_even_json_fails_its_readers(daemon, wire):
    text = '{"op": "gemm",, "a": [8, 8], "b": [8, 8], "out": "@y"}\n{"op": "gemm", "a": "@y", "b": [8, 8]}\n'
    wire.put("y", W)
    wire.socket.sendall(text.encode())
    assert [wire.receive()["error"]["code"] for _ in range(2)] == ["invalid_job", "lost_input"]
    wire.put("y", W)
    assert [result["error"]["code"] for result in daemon.ask("submit", "-", input=text)] == [
        "invalid_job",
        "lost_input",
    ]


def test_writers_do_not_run_so_far_ahead_that_their_readers_find_no_room(start):
    with Wire(start("[workers]\nmemory_limit = '48MiB'\nmemory_wait_seconds = 5")) as wire:
        wire.done(*[gemm([512, 4], [4, 512], "@t"), gemm("@t", [512, 8], "@y", priority=-1)] * 60)


def test_a_full_device_is_passed_over_and_gives_its_tensors_back(start):
    daemon = start("[workers]\nmemory_limit = '8MiB'", devices="cpu:0,cpu:1")
    with Wire(daemon) as wire:
        wire.done(gemm([4, 4], [4, 4], "@small", device="cpu:0"))
        wire.put("hog", np.zeros(7 << 20, np.int8), device="cpu:0")
        assert wire.done(gemm([512, 8], [8, 1024]))[0]["device"] == "cpu:1"
        daemon.reload("[workers]\nmemory_limit = '1MiB'")
        assert wire.get("small").shape == (4, 4)
