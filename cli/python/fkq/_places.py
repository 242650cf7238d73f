"""Where fkq's programs and libraries are, and NVIDIA's."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

from ._errors import Error

# A plan loads the last three only if it needs them, and by name.
_NVIDIA_LIBRARIES = ("cublasLt", "cudnn", "nvrtc", "cufft", "cusparseLt")


def installed(name: str) -> Path:
    """A file such as bin/fkq: the wheel's own, or else that of the build which $FKQ_BIN names."""
    root = Path(__file__).resolve().parent
    if not (root / "bin").is_dir():
        programs = os.environ.get("FKQ_BIN")
        if not programs:
            raise Error("unsupported", f"{root} has no {name}: install fkq with pip, or set FKQ_BIN to a build's bin")
        root = Path(programs).absolute().parent
        if name.startswith("bin/"):
            root, name = Path(programs).absolute(), name.removeprefix("bin/")
    if not (root / name).exists():
        raise Error("unsupported", f"this build of fkq has no {root / name}")
    return root / name


def _nvidia_folders() -> list[Path]:
    """Those of NVIDIA's wheels, which PyTorch and JAX use too."""
    return [folder for entry in sys.path for folder in sorted(Path(entry).absolute().glob("nvidia/*/lib"))]


def load_nvidia_libraries() -> None:
    """Loads the wheels' libraries that the process lacks so far.

    The loader keeps one library of each name. Were fkq to load the system's, the framework would later get that too.
    """
    for folder in _nvidia_folders():
        for name in _NVIDIA_LIBRARIES:
            for path in folder.glob(f"lib{name}.so.*"):
                try:
                    ctypes.CDLL(path.name, os.RTLD_NOLOAD)
                except OSError:
                    # If it matters, opening the device fails and names it.
                    with contextlib.suppress(OSError):
                        ctypes.CDLL(str(path))


def program_environment() -> dict[str, str]:
    """Lets the daemon's workers find the libraries that this process would use, so that choices serve both."""
    folders = [os.environ.get("LD_LIBRARY_PATH", ""), *map(str, _nvidia_folders())]
    path = ":".join(filter(None, folders))
    return dict(os.environ) | ({"LD_LIBRARY_PATH": path} if path else {})
