"""`fkq shapes`: from library logs to job lines."""

import bz2
import gzip
import json
import lzma
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAMS, fkq, wait_for

LOGS = Path(__file__).parent / "logs"
CUBLASLT = (LOGS / "cublaslt.log").read_text()
LINEAR = {"op": "gemm", "dtype": "fp16", "a": [8, 512], "b": [1000, 512], "bias": [1000], "trans_b": True, "calls": 1}


def jobs_in(run, status=0):
    assert run.returncode == status, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def shapes(text):
    run = fkq("shapes", "-", input=text)
    return jobs_in(run, status=0 if run.stdout else 1), run.stderr


def only_job(text):
    jobs, remarks = shapes(text + "\n")
    assert len(jobs) == 1, remarks
    return {key: value for key, value in jobs[0].items() if key not in ("op", "calls")}


def matmul(a="rows=6 cols=4 ld=6", b="rows=4 cols=5 ld=4", d="rows=6 cols=5 ld=6", compute="", beta=0, kind="R_32F"):
    layouts = " ".join(
        f"{name}=0X7F00 {name}desc=[type={kind} {layout}]" for name, layout in zip("ABCD", (a, b, d, d), strict=True)
    )
    return f"[cublasLt][7][Trace][cublasLtMatmul] {layouts} computeDesc=[{compute}] beta={beta} stream=0X0"


def tensor(name, uid, dims, strides, kind="HALF"):
    values = {"type": f"CUDNN_DATA_{kind} (2)", "dimA": dims, "strideA": strides, "uid": uid}
    return part(name, **values)


def part(name, **values):
    lines = [f"    {key}: type=int; val={str(value).replace(', ', ',')};" for key, value in values.items()]
    return [f"{name}: type=CUDNN_BACKEND_DESCRIPTOR:", *lines]


def execution(*operations, notes=()):
    lines = ["opGraph: type=CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:"]
    for kind, *parts in operations:
        lines.append(f"    operation: type=CUDNN_BACKEND_OPERATION_{kind}_DESCRIPTOR:")
        lines += [f"        {line}" for one in parts for line in one]
    lines += ["engine_id: type=int; val=1;", *notes, "variantPack: type=CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:"]
    return "\ni!     ".join(["I! CuDNN (v91900 56) function cudnnBackendExecute() called:", *lines])


OUT = ([2, 6, 9, 4], [216, 1, 24, 6])


GRAPH_TENSORS = {"FORWARD": "x w y", "BACKWARD_DATA": "dx w dy", "BACKWARD_FILTER": "x dw dy"}


def convolution(direction="FORWARD", kind="HALF"):
    x, w, y = GRAPH_TENSORS[direction].split()
    return (
        f"CONVOLUTION_{direction}",
        tensor(f"{x}Desc", 1, [2, 8, 10, 9], [720, 1, 72, 8], kind),
        tensor(f"{w}Desc", 2, [6, 4, 3, 3], [36, 9, 3, 1], kind),
        part("convDesc", upperPadA=[1, 2], lowerPadA=[0, 1], strideA=[1, 2], dilationA=[1, 2]),
        tensor(f"{y}Desc", 3, *OUT, kind),
    )


def pointwise(mode, uid, *rest, **settings):
    descriptor = part("pwDesc", mode=f"CUDNN_POINTWISE_{mode} (0)", **settings)
    return ("POINTWISE", descriptor, tensor("xDesc", uid, *OUT), tensor("yDesc", uid + 1, *OUT), *rest)


CONV = {"dtype": "fp16", "x": [2, 10, 9, 8], "w": [6, 4, 3, 3], "layout": "nhwc", "w_layout": "nchw", "groups": 2}
CONV |= {"stride": [1, 2], "dilation": [1, 2], "padding": [[0, 1], [1, 2]]}
BIAS = tensor("bDesc", 20, [1, 6, 1, 1], [6, 1, 1, 1])
PLAIN = {"dtype": "fp32", "a": [5, 4], "b": [4, 6]}
BATCH = "batchCount=3 stridedBatchOffset="
FT_HEADER = "batch_size, seq_len, head_num, size_per_head dataType ### batchCount, {}, k, algoId, exec_time\n"
MIOPEN = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver "

CALLS = [
    (matmul(), PLAIN),
    (matmul(beta=1), PLAIN | {"c": [5, 6]}),
    (matmul(beta="?"), PLAIN | {"c": [5, 6]}),
    (matmul(compute="computeType=COMPUTE_32F_FAST_TF32"), PLAIN | {"allow_tf32": True}),
    (matmul(compute="epilogue=EPILOGUE_GELU_BIAS"), PLAIN | {"bias": [6], "activation": "gelu_tanh"}),
    (matmul(a="rows=6 cols=4 ld=16"), PLAIN | {"b": {"shape": [4, 6], "strides": [16, 1]}}),
    (matmul().replace("B=0X7F00", "B=0X7F04"), PLAIN | {"a": {"shape": [5, 4], "alignment": 4}}),
    (
        matmul(f"rows=6 cols=4 ld=6 {BATCH}24", "rows=4 cols=5 ld=4 batchCount=3", f"rows=6 cols=5 ld=6 {BATCH}30"),
        PLAIN | {"a": [1, 5, 4], "b": [3, 4, 6]},
    ),
    (
        matmul("rows=6 cols=4 ld=4 order=ORDER_ROW", d="rows=6 cols=5 ld=5 order=ORDER_ROW"),
        PLAIN | {"a": [6, 4], "b": [5, 4], "trans_b": True},
    ),
    (
        matmul(compute="aScalePointer=0x10 bScalePointer=0x20 aScaleMode=OUTER_VEC_32F bScaleMode=OUTER_VEC_32F"),
        PLAIN | {"scale_a": [5], "scale_b": [6]},
    ),
    (execution(convolution()), CONV),
    (
        execution(convolution(kind="FLOAT"), notes=["CUDNN_NUMERICAL_NOTE_TENSOR_CORE: type=bool; val=true;"]),
        CONV | {"dtype": "fp32", "allow_tf32": True},
    ),
    (
        execution(pointwise("RELU_FWD", 4, ReluUpperClip=6), convolution(), pointwise("ADD", 3, BIAS)),
        CONV | {"bias": [6], "activation": "relu6"},
    ),
    (execution(convolution(), pointwise("ADD", 3, tensor("bDesc", 21, *OUT))), CONV | {"residual": [2, 9, 4, 6]}),
    (execution(convolution(), pointwise("ADD", 3, tensor("bDesc", 21, *OUT), ["alpha2: type=double; val=0;"])), CONV),
    ("GemmTunableOp_float_NN,nn_6_5_4,Default,inf", PLAIN),
    ('"GemmTunableOp_tf32_NN";"nn_6_5_4_ld_6_4_6"', PLAIN | {"allow_tf32": True}),
    (
        "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_Half_TN,tn_32_16_64_ld_64_64_32_rw_1_bias_Half",
        {"dtype": "fp8_e4m3", "a": [16, 64], "b": {"shape": [32, 64], "dtype": "fp8_e5m2"}, "trans_b": True}
        | {"bias": [32], "scale_a": [16], "scale_b": [32], "out_dtype": "fp16"},
    ),
    (MIOPEN + "conv -F 1", {"dtype": "fp32", "x": [100, 3, 32, 32], "w": [32, 3, 3, 3], "layout": "nchw"}),
    (
        MIOPEN + "convbfp16 -n 2 -c 8 -H 9 -W 7 -k 4 -y 3 -x 1 -p 1 -u 2 -g 2 -b 1 -F 1 -# 0 --out_layout NHWC",
        {"dtype": "bf16", "x": [2, 9, 7, 8], "w": [4, 3, 1, 4], "bias": [4], "layout": "nhwc"}
        | {"stride": [2, 1], "padding": [1, 0], "groups": 2},
    ),
    (
        MIOPEN + "convint8 -n 1 -c 4 -! 5 -H 6 -W 7 -k 8 -@ 2 -_ 3 -$ 1 -# 2 -F 0",
        {"dtype": "int8", "x": [1, 4, 5, 6, 7], "w": [8, 4, 2, 3, 3], "layout": "nchw", "out_dtype": "int32"}
        | {"stride": [2, 1, 1], "padding": [1, 0, 0]},
    ),
    (FT_HEADER.format("n, m") + "1 5 2 2 0 ### 1 6 5 4 21 0.1", PLAIN),
    (
        FT_HEADER.format("m, n") + "1 5 2 2 3 ### 2 5 6 4 21 0.1",
        {"dtype": "int8", "a": [2, 5, 4], "b": [2, 4, 6], "out_dtype": "int32"},
    ),
]


@pytest.mark.parametrize(("log", "job"), CALLS, ids=range(len(CALLS)))
def test_a_call_becomes_the_job_of_its_problem(log, job):
    assert only_job(log) == job


@pytest.mark.parametrize("line_break", [" \\\n  ", " \\\r\n\t", " `\n", " ^\n", "\n  "])
def test_a_command_may_go_on_over_several_lines(line_break):
    command = line_break.join(["MIOpenDriver convfp16 -n 2 -c 6", "-H 9 -W 7 -k 4", "-y 5 -x 1 -F 1 > log # -n 3"])
    assert only_job("#!/bin/sh\n" + command) == {
        "dtype": "fp16",
        "x": [2, 6, 9, 7],
        "w": [4, 6, 5, 1],
        "layout": "nchw",
    }


def test_nothing_in_a_log_is_dropped_without_a_reason():
    jobs, remarks = shapes(f"{matmul()}\nrocblas-bench -f gemm -m 8\nsgemm 8 8 8\nsgemm 4 4 4\n")
    assert len(jobs) == 1
    assert "skipped 1: call in a format that fkq does not read: rocblas-bench" in remarks
    assert "skipped 2: line in no format that fkq knows" in remarks
    assert "no GEMM or convolution is run" in shapes("I! CuDNN (v91900 56) function cudnnCreate() called:\n")[1]


def test_formats_mix_with_a_programs_output_and_every_job_runs(daemon):
    run = fkq("shapes", "-", input="{'loss': 0.3}\n" + "\nstep done\n".join(log for log, _ in CALLS) + "\n")
    jobs = jobs_in(run)
    assert sum(job["calls"] for job in jobs) == len(CALLS)
    assert {result["state"] for result in daemon.submit(*jobs)} == {"done"}


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (matmul(compute="epilogue=EPILOGUE_DGELU_BGRAD"), "product fused with the gradient"),
        (matmul(kind="C_32F"), "unsupported type C_32F"),
        (matmul(compute="aScalePointer=0x10 aScaleMode=VEC32_UE8M0"), "block scales"),
        (matmul(b="rows=3 cols=5 ld=3"), "not a valid job: the inner sizes differ"),
        (matmul(a="rows=99999999999 cols=99999999999 ld=6"), "not a valid job"),
        (matmul(a="rows=six cols=4 ld=6"), 'unreadable: "six" is not a size'),
        (execution(convolution("BACKWARD_DATA"), pointwise("RELU_BWD", 1)), "convolution fused with"),
        (execution(convolution(), pointwise("RELU_FWD", 3, ReluLowerClipSlope=0.1)), "convolution fused with"),
        (execution(convolution(), pointwise("RELU_FWD", 3), pointwise("ADD", 4, BIAS)), "convolution fused with"),
        (MIOPEN + "conv -n 1 -F 8", "not a valid job: -F is 8"),
        ("miopenConvolutionBackwardData: ./bin/MIOpenDriver conv -n 1", "backward pass"),
        ("MIOpen(HIP): Command [ConvolutionBackwardWeights] ./bin/MIOpenDriver conv -n 1", "backward pass"),
        (MIOPEN.replace("LogCmd", "LogCmdFind") + "conv -n 1 -F 1", "MIOpen's search for an algorithm"),
        (MIOPEN + "conv $SHAPE -F 1", 'unreadable: "$SHAPE" is not a flag'),
        (MIOPEN + "conv -n4 -F 1", 'unreadable: "-n4" is not a flag'),
        ("hipblaslt-bench -m 8 -n 8 -k 8", "call in a format that fkq does not read: hipblaslt-bench"),
        (MIOPEN + "conv -n 1 -m transposed", "not a valid job: mode is transposed"),
        (MIOPEN + "pool -n 1", "not a convolution: pool"),
        ("GemmTunableOp_c10::complex<float>_NN,nn_6_5_4", "unsupported type c10::complex<float>"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_is_skipped_is_counted_by_reason(log, reason):
    jobs, remarks = shapes(f"{log}\n{log}\n")
    assert jobs == []
    assert f"skipped 2: {reason}" in remarks


@pytest.mark.parametrize(
    ("name", "problems", "calls"),
    [
        ("cublaslt.log", 9, 9),
        ("cudnn.log.xz", 11, 20),
        ("tunableop_results0.csv", 7, 7),
        ("tunableop_untuned0.csv", 7, 7),
    ],
)
def test_real_logs_give_their_problems(name, problems, calls):
    run = fkq("shapes", LOGS / name)
    jobs = jobs_in(run)
    assert (len(jobs), sum(job["calls"] for job in jobs)) == (problems, calls)
    assert run.stderr.splitlines()[:-1] == (["fkq: skipped 1: attention"] if "cudnn" in name else [])
    assert shapes(run.stdout)[0] == jobs


def test_two_libraries_logs_of_one_program_agree():
    jobs = jobs_in(fkq("shapes", LOGS / "cublaslt.log", LOGS / "tunableop_results0.csv"))
    assert [job["calls"] for job in jobs] == [2] * 7 + [1] * 2
    assert jobs[0] == LINEAR | {"calls": 2}


def test_api_lines_do_not_count_twice():
    assert shapes(CUBLASLT.replace("[Trace]", "[Api]") + CUBLASLT)[0] == shapes(CUBLASLT)[0]


def zstd_frame(text):
    """With one block, which is stored as it is."""
    return b"\x28\xb5\x2f\xfd\x00\x58" + (len(text) << 3 | 1).to_bytes(3, "little") + text


PACKERS = [gzip.compress, bz2.compress, lzma.compress, zstd_frame]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.rstrip(),
        lambda text: b"x" * 3_000_000 + b"\n" + text,
        *PACKERS,
        lambda text: b"\x50\x2a\x4d\x18\4\0\0\0skip" + zstd_frame(text),
        *(lambda text, pack=pack: pack(text[:50]) + pack(text[50:]) for pack in PACKERS),
    ],
)
def test_a_log_is_known_by_its_content_however_it_was_saved(saved):
    for name in ("cublaslt.log", "tunableop_untuned0.csv"):
        Path("jobs.json").write_bytes(saved((LOGS / name).read_bytes()))
        assert jobs_in(fkq("shapes", "jobs.json")) == jobs_in(fkq("shapes", LOGS / name))


@pytest.mark.parametrize(
    ("line", "end"),
    [
        (matmul(beta=1), "beta="),
        (execution(convolution(), pointwise("ADD", 3, BIAS)), "val=3;"),
        ("GemmTunableOp_float_NN,nn_64_50_128_ld_64_128_64", "nn_64_50_12"),
        (MIOPEN + "conv -n 2 -c 8 -k 64 -F 1 -t 1", "-k 6"),
        ("1 5 2 2 0 ### 1 6 5 128 21 0.1", "5 12"),
    ],
    ids=["cublaslt", "cudnn", "tunableop", "miopen", "fastertransformer"],
)
def test_a_cut_off_last_line_is_no_problem_of_its_own(line, end):
    jobs, remarks = shapes(f"{line}\n{line[: line.index(end) + len(end)]}")
    assert [job["calls"] for job in jobs] == [1]
    assert "skipped 1: cut-off last line" in remarks


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Dear diary\n42\n", "neither a job file nor a log"),
        (CUBLASLT.encode("utf-16"), "save it as UTF-8"),
        *((pack(CUBLASLT.encode())[:-40], "cannot unpack it") for pack in PACKERS),
        (zstd_frame(b"text").replace(b"\x58", b"\xa8"), "zstd -dc --long=31"),
    ],
    ids=["prose", "utf-16", "gzip", "bzip2", "xz", "zstd", "zstd of a long window"],
)
def test_other_files_are_refused(content, message):
    Path("file").write_bytes(content)
    run = fkq("shapes", LOGS / "cublaslt.log", "file")
    assert jobs_in(run, status=2) == []
    assert "file: " in run.stderr
    assert message in run.stderr


def peak_memory(block, times, start=b""):
    """In MiB, of reading `block` so often after `start`. Sanitizers are told not to hoard what is freed."""
    environment = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    command = [PROGRAMS / "fkq", "shapes", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        process.stdin.write(start)
        for _ in range(times):
            process.stdin.write(block)
        process.stdin.flush()
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.communicate()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


@pytest.mark.parametrize("block", [CUBLASLT.encode() * 200, b"x" * 2**20], ids=["log", "endless line"])
def test_memory_does_not_grow_with_the_log(block):
    assert peak_memory(block, 40) < peak_memory(block, 4) + 8


def test_job_files_give_their_shapes_and_write_nothing():
    os.mkdir("model")
    np.save("model/x.npy", np.zeros((4, 8), np.float16))
    jobs = [
        {"op": "gemm", "a": "x.npy", "b": [8, 6], "out": "y.npy", "calls": 3, "name": MIOPEN + "conv -n 1"},
        {"op": "gemm", "a": "y.npy", "b": [6, 2], "out": "@z"},
        {"op": "gemm", "a": "missing.npy", "b": [6, 2]},
        {"op": "gemm", "a": "@z", "b": [2, 5]},
        {"op": "gemm", "dtype": "half", "a": [4, 8], "b": [8, 6], "calls": 0.5},
    ]
    Path("model/jobs.json").write_text(json.dumps(jobs, indent=1))
    run = fkq("shapes", "model/jobs.json")
    assert [(job["dtype"], job["a"], job["calls"]) for job in jobs_in(run, status=1)] == [
        ("fp16", [4, 8], 3.5),
        ("fp16", [4, 6], 1),
        ("fp16", [4, 2], 1),
    ]
    assert "missing.npy" in run.stderr
    assert sorted(os.listdir("model")) == ["jobs.json", "x.npy"]


PROGRAM = """
import os, subprocess, sys, time
assert os.environ["CUBLASLT_LOG_LEVEL"] == "2" and "CUBLASLT_LOG_MASK" not in os.environ
with open(os.environ["CUBLASLT_LOG_FILE"].replace("%i", str(os.getpid())), "w") as log:
    log.write(open(sys.argv[1]).readline())
print("hello from", sys.argv[2], flush=True)
if sys.argv[2] == "--with_child":
    subprocess.run([sys.executable, *sys.argv[:2], "child"], check=True)
if sys.argv[2] == "slow":
    open("started", "w").close()
    time.sleep(60)
sys.exit(7 if sys.argv[2] == "failing" else 0)
"""


@pytest.fixture
def program(monkeypatch, tmp_path):
    Path("app.py").write_text(PROGRAM)
    os.mkdir("scratch")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setenv("CUBLASLT_LOG_MASK", "16")
    yield ["shapes", "--", sys.executable, "app.py", LOGS / "cublaslt.log"]
    assert os.listdir("scratch") == []


def test_a_program_and_its_children_are_logged(program):
    run = fkq(*program, "--with_child")
    assert jobs_in(run) == [LINEAR | {"calls": 2}]
    assert "hello from child" in run.stderr


def test_a_program_that_fails_still_gives_its_shapes(program):
    run = fkq(*program, "failing")
    assert jobs_in(run, status=1) == [LINEAR]
    assert "exited with status 7" in run.stderr


def test_an_interrupt_ends_the_program_and_keeps_its_shapes(program):
    with subprocess.Popen([PROGRAMS / "fkq", *program, "slow"], stdout=subprocess.PIPE) as process:
        wait_for(Path("started").exists)
        process.send_signal(signal.SIGTERM)
        assert json.loads(process.communicate(timeout=30)[0]) == LINEAR
    assert process.returncode == 1


def pointwise_convolution(images, x_strides, y_strides):
    operation = (
        "CONVOLUTION_FORWARD",
        tensor("xDesc", 1, [images, 8, 3, 3], x_strides),
        tensor("wDesc", 2, [16, 8, 1, 1], [8, 1, 8, 8]),
        part("convDesc", upperPadA=[0, 0], lowerPadA=[0, 0], strideA=[1, 1], dilationA=[1, 1]),
        tensor("yDesc", 3, [images, 16, 3, 3], y_strides),
    )
    return execution(operation) + "\n\n"


@pytest.mark.parametrize("images", [1, 3])
def test_a_channels_first_convolution_that_cublaslt_runs_counts_once(images):
    conv = pointwise_convolution(images, [72, 9, 3, 1], [144, 9, 3, 1])
    a, b, d = (f"batchCount={images} stridedBatchOffset={step}" for step in (72, 0, 144))
    product = matmul(f"rows=9 cols=8 ld=9 {a}", f"rows=8 cols=16 ld=8 {b}", f"rows=9 cols=16 ld=9 {d}", kind="R_16F")
    jobs, remarks = shapes(conv + product + "\n")
    assert [job["op"] for job in jobs] == ["conv"]
    assert "skipped 1: product that cuDNN runs" in remarks


@pytest.mark.parametrize(("products", "left"), [(2, []), (3, [1]), (1, [1])])
def test_a_convolution_that_cudnn_hands_to_cublaslt_counts_once(products, left):
    conv = pointwise_convolution(2, [72, 1, 24, 8], [144, 1, 48, 16])
    product = matmul("rows=8 cols=16 ld=8", "rows=8 cols=18 ld=8", "rows=16 cols=18 ld=16", "transa=OP_T", kind="R_16F")
    jobs, remarks = shapes(conv * 2 + (product + "\n") * products)
    assert [job["calls"] for job in jobs if job["op"] == "gemm"] == left
    assert ("skipped 2: product that cuDNN runs" in remarks) == (products > 1)
    assert len(shapes(conv + "GemmTunableOp_Half_TN,tn_16_18_8_ld_8_8_16\n")[0]) == 2


def test_a_useless_log_costs_no_other(program):
    run = fkq(
        *program[:2],
        "sh",
        "-c",
        'echo noise >"${CUBLASLT_LOG_FILE%/*}/other.log"; exec "$@"',
        "-",
        *program[2:],
        "once",
    )
    assert jobs_in(run) == [LINEAR]
    assert "skipped 1: log of a process" in run.stderr


@pytest.mark.usefixtures("program")
def test_a_silent_or_missing_program_is_reported():
    assert "nothing was logged" in fkq("shapes", "--", "true").stderr
    run = fkq("shapes", "--", "no-such-program")
    assert (run.returncode, run.stderr) == (2, "fkq: cannot run no-such-program: No such file or directory\n")
