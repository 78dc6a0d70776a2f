"""Runs the two C programs, and reports a refusal in one line."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("TOKSTEP_BUILD") or Path(__file__).resolve().parents[2] / "build")


class Refusal(Exception):
    """Bad input. Without a message, a program has already said why."""


def objects(program: str, *words: object, ids: Sequence[int] = ()) -> Iterator[dict[str, Any]]:
    """The lines of a program's JSON, as they come. `ids` go to its standard input."""
    path = BUILD / program
    if not path.is_file():
        raise Refusal(f"{path} is not there: run make, or set TOKSTEP_BUILD to the build's folder")
    command = [str(path), *map(str, words), "--json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as process:
        assert process.stdin and process.stdout
        try:
            with open(process.stdin.fileno(), "w", closefd=False) as stream:
                stream.write(" ".join(map(str, ids)))
        except BrokenPipeError:
            pass  # its status tells why
        process.stdin.close()
        with open(process.stdout.fileno(), "rb", closefd=False) as lines:
            yield from (json.loads(line) for line in lines)
    if process.returncode:
        raise Refusal(
            "" if process.returncode == 2 else f"{program} ended with {process.returncode}"
        )


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Refusal, OSError) as error:
        if str(error):
            print(f"{Path(sys.argv[0]).name}: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
