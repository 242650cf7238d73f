"""Waits that Ctrl-C always ends."""

import concurrent.futures
import contextlib
from typing import Any

# Ctrl-C does not end a sleep that began just after it, nor any sleep if its handler has system calls restart.
_LONGEST_SLEEP_SECONDS = 0.2


def wait_until_done(future: concurrent.futures.Future[Any]) -> None:
    while not future.done():
        with contextlib.suppress(concurrent.futures.TimeoutError):
            future.exception(_LONGEST_SLEEP_SECONDS)
