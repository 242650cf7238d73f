"""NumPy arrays through the daemon. If none is running, the first call starts the user's own."""

import fkq
import numpy as np
from numpy.typing import NDArray


def check(what: str, got: NDArray[np.floating], expected: NDArray[np.floating]) -> None:
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)
    print(f"{what}: correct")


random = np.random.default_rng(0)
x, w, bias = (random.standard_normal(shape, np.float32) for shape in ((64, 256), (128, 256), (128,)))
check("a GEMM", fkq.gemm(x, w, trans_b=True, bias=bias, activation="relu"), np.maximum(x @ w.T + bias, 0))

images, filters = (random.standard_normal(shape, np.float32) for shape in ((2, 3, 32, 32), (16, 3, 3, 3)))
windows = np.lib.stride_tricks.sliding_window_view(images, (1, 3, 3, 3))[:, 0, :, :, 0]
check("a convolution", fkq.conv(images, filters), np.einsum("nhwcrs,kcrs->nkhw", windows, filters))

# The weights go to the device once, and all eight jobs are sent before the first is waited for.
weights = fkq.put("example", w)
futures = [fkq.submit("gemm", rows, weights, trans_b=True) for rows in np.split(x, 8)]
check("eight at once", np.concatenate([future.result() for future in futures]), x @ w.T)
fkq.remove(weights)

for job in fkq.history(3):
    print(job["id"], job["problem"], job["state"])
