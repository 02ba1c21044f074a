"""Commands for messages to offer."""

import os
import shlex
import subprocess
from collections.abc import Iterable


def quoted(words: Iterable[object]) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))


def command(*words: object) -> str:
    """A crrn command that can be pasted into the shell."""
    return quoted(["crrn", *words])
