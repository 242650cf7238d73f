"""Compiles the tests' plugins as their authors would: with the C compiler, and fkq's header alone."""

import subprocess

from conftest import ROOT

EXAMPLE = ROOT / "docs/examples/plugin/strips.c"
TROUBLED = ROOT / "tests/e2e/plugins/troubled.c"


def build_plugin(path, source=TROUBLED, **macros):
    path.parent.mkdir(mode=0o755, exist_ok=True)
    flags = ["-shared", "-fPIC", "-O1", "-w", "-I", ROOT / "kernels/plugin/include"]
    subprocess.run(
        ["cc", *flags, *(f"-D{name}={text}" for name, text in macros.items()), source, "-o", path], check=True
    )
    path.chmod(0o755)
    return path
