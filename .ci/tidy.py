#!/usr/bin/env python3
"""tidy.py FOLDER PROGRAM runs a clang-tidy on a build folder's sources, except those that passed and are unchanged."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "fkq/tidy"
# clang 19's CUDA wrapper includes headers that CUDA 13 no longer has. Empty ones do.
RETIRED_CUDA_HEADERS = ("texture_fetch_functions.h",)


def direct_includes(source: Path) -> list[Path]:
    names = re.findall(r'^#include "(.+)"', source.read_text(), re.MULTILINE)
    return [ROOT / name for name in names if (ROOT / name).exists()]


@cache
def included_by(source: Path) -> frozenset[Path]:
    """The file, and all of ours that it includes."""
    return frozenset({source}.union(*map(included_by, direct_includes(source))))


def flags_for(entry: dict[str, str], stand_ins: str) -> list[str]:
    words = shlex.split(entry["command"].replace("-isystem=", "-isystem").replace("-isystem ", "-isystem"))
    # The warning is for libstdc++ 12's use of its own deprecated functions.
    flags = [
        "-std=c++20",
        "-Wno-deprecated-declarations",
        *(word for word in words if word.startswith(("-D", "-I", "-isystem"))),
    ]
    if not entry["file"].endswith(".cu"):
        return flags
    toolkit = Path(shutil.which(words[0]) or words[0]).resolve().parent.parent
    cuda = ["-xcuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit}", "-Wno-unknown-cuda-version"]
    # clang 19 does not define this.
    cuda += ["-U__CUDA_ARCH_LIST__", "-D__CUDA_ARCH_LIST__=900"]
    return [*flags, *cuda, f"-isystem{toolkit}/include/cccl", f"-idirafter{stand_ins}"]


def as_one_text(sources: list[Path]) -> tuple[str, list[str]]:
    """The sources joined, and where each of its lines is from. Some checks look at no file that is only included."""
    lines, origins = [], []
    for source in sources:
        # The check for repeated includes starts afresh after a macro has changed.
        own = ["#undef FKQ_TIDY_SOURCE", f'#define FKQ_TIDY_SOURCE "{source.name}"', *source.read_text().splitlines()]
        lines += own
        origins += [f"{source}:{number - 1}" for number in range(len(own))]
    return "\n".join(lines) + "\n", origins


def passes(tidy: str, entry: dict[str, str], settings: str, stand_ins: str) -> bool:
    source, flags = Path(entry["file"]), flags_for(entry, stand_ins)
    texts = [settings, *flags, *(path.read_text() for path in sorted(included_by(source)))]
    digest = hashlib.sha256("\0".join(texts).replace(str(ROOT), "").replace(stand_ins, "").encode()).hexdigest()
    if (PASSED / digest).exists():
        return True
    sources = direct_includes(source) if source.parent.name == "Unity" else [source]
    text, origins = as_one_text(sources)
    joined = Path(stand_ins, digest + source.suffix)
    joined.write_text(text)
    command: list[str | Path] = [tidy, "--quiet", f"--config-file={ROOT}/.clang-tidy", joined, "--", *flags]
    run = subprocess.run([*command, f"-iquote{sources[0].parent}"], capture_output=True, text=True, check=False)
    if run.returncode != 0:
        report = run.stdout or run.stderr
        print(re.sub(rf"{re.escape(str(joined))}:(\d+)", lambda place: origins[int(place[1]) - 1], report), flush=True)
        return False
    (PASSED / digest).touch()
    return True


def main() -> int:
    folder, tidy = sys.argv[1:]
    entries = json.loads(Path(folder, "compile_commands.json").read_text())
    settings = subprocess.check_output([tidy, "--version"], text=True) + (ROOT / ".clang-tidy").read_text()
    PASSED.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as stand_ins, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for header in RETIRED_CUDA_HEADERS:
            Path(stand_ins, header).touch()
        results = list(pool.map(lambda entry: passes(tidy, entry, settings, stand_ins), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} sources are clean")
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
