"""Small PyTorch programs that know nothing of fkq. The argument names one, and the tests look at what fkq took."""

import copy
import gc
import importlib
import itertools
import multiprocessing
import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

DEVICE = os.environ["TEST_DEVICE"]
HALF = torch.bfloat16
torch.backends.cudnn.allow_tf32 = False
torch.manual_seed(0)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape).to(DEVICE, dtype)


def network():
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, groups=16), nn.AdaptiveAvgPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 48), nn.GELU(), nn.Linear(48, 5)).to(DEVICE)


def product():
    a, b = random(24, 40), random(40, 56)
    torch.testing.assert_close(a @ b, (a[:, :, None] * b).sum(1), rtol=0, atol=1e-4)


def ways_of_calling():
    model, x = network().eval(), random(2, 3, 12, 12)
    results = [model(x)]
    with torch.inference_mode():
        results += [model(x), model(x.contiguous(memory_format=torch.channels_last))]
    with torch.autocast(DEVICE, HALF):
        results.append(model(x))
    results.append(torch.jit.trace(model, x, check_trace=False)(x))
    results += ThreadPoolExecutor(4).map(model, [x] * 8)
    layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True).to(DEVICE).eval()
    with torch.no_grad():
        results.append(layer(random(2, 7, 32)))
        model[5].weight.data.mul_(2)
        results.append(model(x))
    return results


def layouts():
    """Axes of size 1 leave the layout open, and PyTorch's backends differ in what they make of it."""
    last = {4: torch.channels_last, 5: torch.channels_last_3d}
    results = []
    for shape, filters, taps in [
        ((2, 1, 6, 6), 4, 3),
        ((1, 8, 1, 1), 8, 1),
        ((2, 8, 5, 1), 1, 1),
        ((2, 4, 3, 4, 4), 8, 3),
    ]:
        x, w = random(*shape), random(filters, shape[1], *[taps] * (len(shape) - 2))
        convolve = functional.conv2d if len(shape) == 4 else functional.conv3d
        for x_format in (torch.contiguous_format, last[len(shape)]):
            for w_format in (torch.contiguous_format, last[len(shape)]):
                results.append(convolve(x.to(memory_format=x_format), w.to(memory_format=w_format)))
    results.append(functional.conv1d(random(2, 9, 8).transpose(1, 2), random(4, 8, 3), random(4)))
    results.append(functional.conv2d(random(2, 8, 9, 9)[:, 1::2, 1:], random(6, 4, 3, 3), padding="same"))
    square = random(16, 16)
    results.append(torch.addmm(random(16, 1), square.clone(), random(17, 17)[1:, 1:], beta=0.5, alpha=-2))
    results.append(
        torch.baddbmm(torch.full((1,), torch.nan, device=DEVICE), random(3, 4, 16), square.expand(3, -1, -1), beta=0)
    )
    return [(result, result.stride()) for result in results]


def vanishing_factor():
    """In fp32 this beta is 0, so the addend is not read."""
    return [torch.addmm(torch.full((4, 4), torch.inf, device=DEVICE), random(4, 8), random(8, 4), beta=1e-60).isinf()]


def checkpointing():
    """A repeated forward pass must give the very same bits, whatever was decided between the two."""
    for reentrant in (True, False):
        model, seen = network(), []

        def region(x, model=model, seen=seen):
            seen.append(model(x))
            return seen[-1].sin()

        for _ in range(3):
            x = random(3 + reentrant, 3, 12, 12).requires_grad_()
            with torch.utils.checkpoint.set_checkpoint_early_stop(False):
                checkpoint(region, x, use_reentrant=reentrant).sum().backward()
            assert torch.equal(seen[-2], seen[-1])
        assert len(seen) == 6
    return [x.grad, *(one.grad for one in model.parameters())]


def train(model, steps, batch):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(model(batch()).square().mean())
        losses[-1].backward()
        optimizer.step()
    return losses


def training():
    """An autoencoder, in both layouts."""
    results = []
    for layout in (torch.contiguous_format, torch.channels_last):
        encoder = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.SiLU(), nn.Conv2d(8, 8, 3, padding=1, groups=8)]
        decoder = [nn.Conv2d(8, 6, 1, bias=False), nn.Tanh(), nn.ConvTranspose2d(6, 3, 3, 2, 1, output_padding=1)]
        model = nn.Sequential(*encoder, *decoder).to(DEVICE, memory_format=layout)
        losses = train(model, 8, lambda layout=layout: random(4, 3, 8, 8).contiguous(memory_format=layout))
        assert losses[-1] < 0.9 * losses[0]
        results += [*losses, *model.parameters()]
    return results


def overlapping_addend():
    """PyTorch refuses to write the result over another view of the addend."""
    a, b, c = random(6, 6), random(6, 6), random(7, 6)
    messages = []
    for addend, out in [(c[:6].T, c[:6]), (c[1:], c[:6])]:
        try:
            torch.addmm(addend, a, b, out=out)
        except RuntimeError as error:
            messages.append(str(error))
    assert len(messages) == 2
    assert all("single memory location" in message for message in messages)
    return [torch.addmm(c[:6], a, b, out=c[:6])]


def masks():
    """Each subset of a layer's three gradients.

    The passes run on this thread. Autograd's own thread for a GPU frees Python objects after a pass has returned,
    and aborts the process if the interpreter has ended by then.
    """
    torch.autograd.set_multithreading_enabled(False)
    results = []
    layers = [
        (nn.Conv1d(4, 6, 3, 2), (2, 4, 9)),
        (nn.Conv2d(1, 4, 3, padding=2, dilation=2), (2, 1, 5, 5)),
        (nn.Conv2d(4, 1, 1), (1, 4, 3, 3)),
        (nn.Conv2d(4, 8, (3, 1), groups=4), (2, 4, 3, 1)),
        (nn.Conv3d(2, 4, 2), (2, 2, 3, 4, 3)),
        (nn.ConvTranspose1d(4, 2, 4, 2, 1), (2, 4, 5)),
        (nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=(1, 0), groups=2), (2, 4, 3, 4)),
        (nn.ConvTranspose3d(3, 2, 2, 2), (1, 3, 2, 1, 2)),
    ]
    for (layer, shape), is_last in itertools.product(layers, (False, True)):
        x = random(*shape)
        x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else x).requires_grad_()
        y = layer.to(DEVICE)(x)
        for count in (1, 2, 3):
            for leaves in itertools.combinations((x, layer.weight, layer.bias), count):
                results += torch.autograd.grad(y, leaves, y.detach().cos(), retain_graph=True)
    return [(result, result.stride()) for result in results]


def summed_outputs():
    """A sum passes back one value, expanded to the shape of the layer's output."""
    torch.autograd.set_multithreading_enabled(False)
    results = []
    for layout in (torch.contiguous_format, torch.channels_last):
        layer = nn.Conv2d(4, 6, 3).to(DEVICE, memory_format=layout)
        x = random(2, 4, 5, 5).contiguous(memory_format=layout).requires_grad_()
        results += torch.autograd.grad(layer(x).sum(), (x, *layer.parameters()))
    return [(result, result.stride()) for result in results]


def two_ranks():
    """Gloo's threads abort the process if they free their last work after the interpreter has ended.

    `destroy_process_group` waits for them only if nothing else holds the group.
    """
    # PyTorch would import this later, and its default arguments would then hold the group.
    importlib.import_module("torch.distributed.nn")
    torch.distributed.init_process_group("gloo")
    group, rank = weakref.ref(torch.distributed.group.WORLD), torch.distributed.get_rank()
    model = network()
    train(nn.parallel.DistributedDataParallel(model), 3, lambda: random(2, 4, 3, 12, 12)[rank])
    # The DDP wrapper holds the group too, until it is collected.
    gc.collect()
    torch.distributed.destroy_process_group()
    assert group() is None
    return [one.detach() for one in model.parameters()] if rank == 0 else None


def deterministic():
    torch.use_deterministic_algorithms(True)
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1600, 8)).to(DEVICE, HALF)
    return train(model, 4, lambda: random(8, 3, 12, 12, dtype=HALF))


def children():
    """They end without running Python's exit handlers."""
    product()
    for method in ("spawn", "fork") if DEVICE == "cpu" else ("spawn", "spawn"):
        child = multiprocessing.get_context(method).Process(target=product_and_vanish)
        child.start()
        child.join()
        assert child.exitcode == 0


def product_and_vanish():
    product()
    os._exit(0)


@torch.no_grad()
def once_and_often():
    random(3, 5) @ random(5, 7)
    random(3, 5, dtype=torch.complex64) @ random(5, 7, dtype=torch.complex64)
    for _ in range(10):
        product()


@torch.no_grad()
def sizes():
    for rows in map(int, sys.argv[3:]):
        random(rows, 40) @ random(40, 56)


@torch.no_grad()
def odd_halves():
    """PyTorch is slow at these on both devices."""
    weights = random(256, 501).half()
    for rows in map(int, sys.argv[3:]):
        random(rows, 256).half() @ weights


@torch.no_grad()
def endless_sizes():
    def resident_kib():
        with open("/proc/self/statm") as numbers:
            return 4 * int(numbers.read().split()[1])

    a, b, sizes = random(1, 1).expand(300, 300).contiguous(), random(300, 1), []
    for rows in range(1, 181):
        for depth in range(1, 301):
            a[:rows, :depth] @ b[:depth]
        sizes.append(resident_kib())
    assert sizes[-1] - sizes[120] < 8 << 10, sizes


def tf32():
    a, b = random(256, 256), random(256, 256)
    x, w = random(4, 64, 16, 16), random(64, 64, 3, 3)
    exact = [a.double() @ b.double(), functional.conv2d(x.double(), w.double())]
    for is_allowed in (True, False, True, False):
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_allowed
        for got, wanted in zip([a @ b, functional.conv2d(x, w)], exact, strict=True):
            assert (got - wanted).abs().max() < (0.2 if is_allowed else 1e-3)


def kernels_of(run):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
        torch.cuda.synchronize()
    return " ".join(event.name for event in profile.events())


def stem():
    """fkq is several times as fast at it."""
    return nn.Conv2d(3, 64, 7, 2, 3).to(DEVICE, HALF), random(32, 3, 224, 224, dtype=HALF)


@torch.no_grad()
def graphs():
    model, x = stem()
    cold, stream, graph = network(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    small = random(2, 3, 12, 12)
    cold(small)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        model(x)
        cold[-1](random(1, 48))
    torch.cuda.synchronize()
    other = ThreadPoolExecutor(1)
    a, b = random(64, 72), random(72, 80)
    other.submit(torch.mm, a, b).result()
    with torch.cuda.graph(graph, stream=stream):
        outputs = model(x), cold(small)
        # Its second call would be the time to check it.
        other.submit(torch.mm, a, b).result()
    x.neg_()
    assert "fkq" in kernels_of(graph.replay)
    torch.testing.assert_close(outputs, (model(x), cold(small)), rtol=0.02, atol=0.02)


@torch.no_grad()
def reduce_overhead():
    model, x = stem()
    compiled = torch.compile(copy.deepcopy(model), mode="reduce-overhead")
    for _ in range(4):
        output = compiled(x).clone()
    seen = kernels_of(lambda: compiled(x))
    assert "fkq" in seen, seen
    assert "cudaGraphLaunch" in seen, seen
    torch.testing.assert_close(output, model(x), rtol=0.02, atol=0.02)


@torch.no_grad()
def short_memory():
    model, x = stem()
    model(x[:1])
    hoard = torch.empty(torch.cuda.mem_get_info()[0] - (300 << 20), dtype=torch.uint8, device=DEVICE)
    for _ in range(5):
        model(x)
    del hoard
    for _ in range(40):
        model(x)


@torch.no_grad()
def lost_terms():
    """cuBLAS 13.1 gives 11520 on Hopper."""
    a, b = (torch.ones(shape, device=DEVICE, dtype=torch.float16) for shape in [(64, 11528), (11528, 64)])
    print(*(int(torch.mm(a, b, out_dtype=torch.float32)[0, 0]) for _ in range(3)))


@torch.no_grad()
def compiled():
    model, x = network().eval(), random(2, 3, 12, 12)
    return [torch.compile(model)(x)]


@torch.no_grad()
def experts_and_scales():
    """The last two calls are ones that no job states."""
    tokens, weights = random(48, 64, dtype=HALF) / 4, random(3, 32, 64, dtype=HALF) / 4
    all_ends = [torch.tensor(ends, dtype=torch.int32, device=DEVICE) for ends in ([16, 16, 48], [8, 40, 48])]
    results = [torch._grouped_mm(tokens, weights.mT, ends) for ends in all_ends]
    a, b = tokens.to(torch.float8_e4m3fn), weights[0].to(torch.float8_e4m3fn).T
    scales, by_tensor = [random(1)[0].abs() for _ in "ab"], functional.ScalingType.TensorWise
    results.append(torch._scaled_mm(a, b, *scales, bias=random(32, dtype=HALF), out_dtype=HALF))
    results.append(torch._scaled_mm(a, b, *scales, out_dtype=torch.float32, out=random(48, 32)))
    results.append(functional.scaled_mm(a, b, scales[0], by_tensor, scales[1], by_tensor))
    results.append(torch._scaled_mm(a, b, *scales, out_dtype=torch.float8_e4m3fn).float())
    return [*results, torch._grouped_mm(tokens.T, tokens, all_ends[1])]


if __name__ == "__main__":
    results = globals()[sys.argv[1]]()
    if results is not None:
        torch.save(results, sys.argv[2])
