"""Markdown tables of a run's results, as results.json holds them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from bench.peers import PEERS, TITLES

Record = dict[str, Any]


def figure(value: float) -> str:
    """Three digits, or the whole number."""
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def times(record: Record) -> dict[str, float]:
    return {name: entry["us"] for name, entry in record["contenders"].items() if "us" in entry}


def speed_up(record: Record, over: Iterable[str] = PEERS) -> float | None:
    """Over the fastest of these peers."""
    measured = times(record)
    peers = [measured[name] for name in over if name in measured]
    return min(peers) / measured["tokstep"] if peers and measured.get("tokstep") else None


def by_operation(results: Record) -> list[tuple[str, list[Record]]]:
    groups = itertools.groupby(results["cases"], lambda record: record["case"].split("/")[0])
    return [(operation, list(records)) for operation, records in groups]


def hardware(results: Record) -> str:
    threads = f", {results['threads']} threads" if results["device"].startswith("cpu") else ""
    return f"{results['model']} ({results['device']}{threads})"


def _table(header: list[str], rows: Iterable[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return [lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:], ""]


def _cell(entry: Record | None) -> str:
    if entry is None or "absent" in entry:
        return ""
    return figure(entry["us"]) if "us" in entry else "failed"


def _remarks(records: list[Record], is_gpu: bool) -> list[str]:
    """Each once, with its cases unless it holds for all."""
    cases: dict[tuple[str, str], list[str]] = {}
    for record in records:
        for name, entry in record["contenders"].items():
            remarks = [entry.get(key) for key in ("note", "absent", "error")]
            if is_gpu and entry.get("graph") is False:
                remarks.append("cannot be captured in a graph, so timed by direct calls")
            for remark in filter(None, remarks):
                cases.setdefault((name, remark.splitlines()[0]), []).append(f"`{record['case']}`")
    lines = []
    for (name, remark), names in cases.items():
        where = "" if len(names) == len(records) else f" in {', '.join(names)}"
        lines.append(f"- {TITLES[name]}{where}: {remark}.")
    return [*lines, ""] if lines else []


def _operation_table(records: list[Record]) -> list[str]:
    names = [n for n in TITLES if any(_cell(record["contenders"].get(n)) for record in records)]
    rivals = {"the best peer": PEERS}
    if "transformers" in names:  # not the fastest, but the one that most people sample with
        rivals["transformers"] = ["transformers"]
    rows = []
    for record in records:
        gains = (speed_up(record, over) for over in rivals.values())
        cells = [_cell(record["contenders"].get(name)) for name in names]
        cells += [f"{figure(gain)}×" if gain else "" for gain in gains]
        ours = times(record).get("tokstep")
        cells.append(f"{record['floor_us'] / ours:.0%}" if ours else "")
        rows.append([f"`{record['case']}`", figure(record["floor_us"]), *cells])
    titles = [*(TITLES[name] for name in names), *(f"Over {rival}" for rival in rivals)]
    return _table(["Case", "Floor", *titles, "Of floor"], rows)


def markdown(results: Record) -> str:
    versions = ", ".join(f"{TITLES[name]} {text}" for name, text in results["versions"].items())
    lines = [f"Microseconds per call on {hardware(results)}.", f"{versions}.", ""]
    if results["absent"]:
        lines += [f"- {TITLES[name]} is absent: {why}." for name, why in results["absent"].items()]
        lines.append("")
    for operation, records in by_operation(results):
        lines += [f"### {operation}", "", *_operation_table(records)]
        lines += _remarks(records, results["device"].startswith("cuda"))
    if results["host"]:
        rows = (
            [f"`{call['call']}`", figure(call["with_out_us"]), figure(call["without_out_us"])]
            for call in results["host"]
        )
        lines += ["### Host time", "", *_table(["Call", "With `out=`", "Without"], rows)]
    return "\n".join(lines)
