"""Times the example decoder beside llama-bench, on one GGUF file and the same CPU threads.

python -m bench.decoder model.gguf --llama-bench path/to/llama-bench --threads 2
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
from typing import Any

TOKENS = 32


def output_of(command: list[Any], text: str = "") -> str:
    done = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} ended with {done.returncode}: {done.stderr[-400:]}")
    return done.stdout


def ours(options: argparse.Namespace, position: int) -> float:
    words = "--tokens", TOKENS, "--device", "cpu", "--threads", options.threads, "--json"
    prompt = " ".join(str(index % 256) for index in range(position + 1))
    last = output_of([options.decoder, options.model, *words], prompt).splitlines()[-1]
    return float(json.loads(last)["tokens_per_second"])


def theirs(options: argparse.Namespace, position: int) -> float:
    """The better of its two kinds of attention. It draws no tokens, while the decoder does."""
    words = "-p", 0, "-n", TOKENS, "-d", position, "-r", 1, "-fa", "0,1", "-ngl", 0, "-o", "json"
    rows = output_of([options.llama_bench, "-m", options.model, "-t", options.threads, *words])
    return max(float(row["avg_ts"]) for row in json.loads(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--decoder", default="build/decoder")
    parser.add_argument("--llama-bench", default="llama-bench", help="built for this processor")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--positions", type=int, nargs="+", default=[64, 4096])
    parser.add_argument("--rounds", type=int, default=3, help="in which the two take turns")
    options = parser.parse_args()
    print("position     tokstep   llama.cpp       ratio   (median tokens a second)")
    for position in options.positions:
        rounds = [
            (ours(options, position), theirs(options, position)) for _ in range(options.rounds)
        ]
        own, other = (statistics.median(speeds) for speeds in zip(*rounds, strict=True))
        print(f"{position:8} {own:11.1f} {other:11.1f} {own / other:11.2f}", flush=True)


if __name__ == "__main__":
    main()
