"""The commands fkq and fkqd, which hand the process over to the programs."""

import os
import signal
import sys

from ._errors import Error
from ._places import installed, program_environment


def _become(name: str) -> None:
    try:
        program = installed(f"bin/{name}")
    except Error as error:
        sys.exit(f"{name}: {error}")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [str(program), *sys.argv[1:]], program_environment())


def fkq() -> None:
    _become("fkq")


def fkqd() -> None:
    _become("fkqd")


if __name__ == "__main__":
    fkq()
