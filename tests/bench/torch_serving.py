#!/usr/bin/env python3
"""One PyTorch process for serving.py. It takes the commands of fkq-serving-client, and answers as that does."""

import json
import statistics
import sys
import time

import torch

SIZE = 128
SETS = 256
COPIED_BYTES = 256 << 20

Operands = list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]


def run_products(sets: Operands, seconds: float, waits: bool) -> dict[str, float]:
    for _, _, out in sets:
        out.zero_()
    multiply, synchronize, now = torch.mm, torch.cuda.current_stream().synchronize, time.perf_counter
    synchronize()
    rounds, jobs, start = [], 0, now()
    while now() - start < seconds:
        if waits:
            for a, b, out in sets:
                began = now()
                multiply(a, b, out=out)
                synchronize()
                rounds.append(now() - began)
        else:
            for a, b, out in sets:
                multiply(a, b, out=out)
        jobs += len(sets)
    synchronize()
    spent = now() - start
    a, b, out = (torch.stack(tensors).float() for tensors in zip(*sets, strict=True))
    if not torch.equal(a @ b, out):
        sys.exit("PyTorch's products are wrong")
    percentiles = statistics.quantiles(rounds or [0, 0], n=100)
    return {"jobs": jobs, "seconds": spent, "median_us": 1e6 * percentiles[49], "p99_us": 1e6 * percentiles[98]}


def copy_seconds(pinned: bool) -> float:
    source = torch.ones(COPIED_BYTES, dtype=torch.int8, pin_memory=pinned)
    target = torch.empty_like(source, device="cuda")
    samples = []
    for _ in range(11):
        start = time.perf_counter()
        target.copy_(source)
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    def operand() -> torch.Tensor:
        return torch.randint(-2, 3, (SIZE, SIZE), device="cuda").half()

    sets = [(operand(), operand(), operand()) for _ in range(SETS)]
    for line in sys.stdin:
        command, *numbers = line.split()
        if command == "copy":
            answer = {"pinned_seconds": copy_seconds(True), "pageable_seconds": copy_seconds(False)}
        else:
            answer = run_products(sets, float(numbers[0]), waits=command == "wait")
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
