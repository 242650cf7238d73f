#!/usr/bin/env python3
"""Prints jobs for layers that no suite has, drawn from timm's and torchvision's models."""

import argparse
import json
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import timm
import torch
import torchvision
from harness import HERE, Json

LAYERS_OF_A_MODEL = 4
BATCHES = (1, 4, 16, 32, 64)
IMAGE = (3, 224, 224)
CLIP = (3, 16, 112, 112)
CLIP_MODELS = torchvision.models.list_models(torchvision.models.video)
SHAPE_KEYS = ("x", "w", "a", "b")


def builders(draws: random.Random) -> Iterator[tuple[str, Callable[[str], Any]]]:
    """Names of models, each with what builds it. They come from the two libraries in turn."""
    vision = torchvision.models
    while True:
        yield draws.choice(timm.list_models()), timm.create_model
        yield draws.choice(vision.list_models(vision) + CLIP_MODELS), vision.get_model


def without_values(_module: Any, _name: str, parameter: Any) -> Any:
    """A model cannot be built on the meta device if it computes its widths with tensors, as RegNets do."""
    return torch.nn.Parameter(parameter.to("meta"), requires_grad=False)


def job_of(layer: Any, x: list[int], draws: random.Random) -> Json:
    weights = list(layer.weight.shape)
    job: Json = {"dtype": draws.choice(("fp16", "bf16", "fp32"))}
    if layer.bias is not None:
        job["bias"] = weights[:1]
    if isinstance(layer, torch.nn.Linear):
        return job | {"op": "gemm", "a": [torch.Size(x[:-1]).numel(), x[-1]], "b": weights, "trans_b": True}
    layout = draws.choice(("nchw", "nhwc"))
    if layout == "nhwc":
        x, weights = ([shape[0], *shape[2:], shape[1]] for shape in (x, weights))
    job |= {"op": "conv", "layout": layout, "x": x, "w": weights, "groups": layer.groups}
    job |= {key: list(getattr(layer, key)) for key in ("stride", "padding", "dilation")}
    return job | ({"allow_tf32": True} if job["dtype"] == "fp32" else {})


def jobs_of(name: str, model: Any, draws: random.Random) -> list[Json]:
    shape = getattr(model, "pretrained_cfg", {}).get("input_size", CLIP if name in CLIP_MODELS else IMAGE)
    jobs = []
    for layer in model.modules():
        is_conv = isinstance(layer, (torch.nn.Conv2d, torch.nn.Conv3d)) and not isinstance(layer.padding, str)
        if is_conv or isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda one, inputs: jobs.append(job_of(one, list(inputs[0].shape), draws)))
    with torch.device("meta"):
        model.to("meta").eval()(torch.empty(draws.choice(BATCHES), *shape))
    return jobs


def shapes_of(job: Json) -> str:
    return str([job.get(key) for key in SHAPE_KEYS])


def draw(count: int, draws: random.Random) -> Iterator[Json]:
    lines = [line for path in (HERE / "suites").iterdir() for line in path.read_text().splitlines()]
    seen = {shapes_of(json.loads(line)) for line in lines}
    for name, build in builders(draws):
        try:
            jobs = jobs_of(name, build(name), draws)
        except (RuntimeError, NotImplementedError) as error:
            print(f"{name} cannot run without values: {error}", file=sys.stderr)
            continue
        new = list({shapes_of(job): job for job in jobs if shapes_of(job) not in seen}.values())
        for job in draws.sample(new, min(len(new), LAYERS_OF_A_MODEL, count)):
            seen.add(shapes_of(job))
            count -= 1
            yield {"name": f"{name[:21]}-{count}"} | job
        if count == 0:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 30), help="default: a new one")
    arguments = parser.parse_args()
    print(f"drawing with the seed {arguments.seed}", file=sys.stderr)
    torch.nn.modules.module.register_module_parameter_registration_hook(without_values)
    with torch.no_grad():
        for job in draw(arguments.count, random.Random(arguments.seed)):
            print(json.dumps(job))


if __name__ == "__main__":
    main()
