"""The Python package as the tests use it: from the checkout or the bundle, on the programs under test."""

import os
import sys

import numpy as np
import pytest
from conftest import PROGRAMS, ROOT, SANITIZER_RUNTIME

FOLDER = ROOT / "cli/python"
sys.path.insert(0, str(FOLDER))
os.environ["FKQ_BIN"] = str(PROGRAMS)

import fkq  # noqa: E402

IS_SANITIZED = any(name in (PROGRAMS / "fkqd").read_bytes() for name in (b"__asan_init", b"__tsan_init"))


def environment(folder, **more):
    """For a process that uses the package, and keeps its daemon and its choices in `folder`."""
    places = {f"XDG_{name}": str(folder) for name in ("STATE_HOME", "CONFIG_HOME", "RUNTIME_DIR")}
    inherited = {name: value for name, value in os.environ.items() if name != "FKQ_SOCKET"}
    return inherited | SANITIZER_RUNTIME | places | {"PYTHONPATH": str(FOLDER), "PYTHONDONTWRITEBYTECODE": "1"} | more


@pytest.fixture(scope="module", autouse=True)
def own_places(daemon, tmp_path_factory):
    """Keeps this process away from the user's daemon and choices."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("FKQ_SOCKET", str(daemon.socket))
        yield
    fkq._client.default_client.close()
    fkq._library._contexts.clear()
    fkq._local.forget_calls()


def correlate(x, w, stride=1, padding=0):
    """A 2D convolution in NumPy, channels first."""
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwrs,kcrs->nkhw", windows, w)
