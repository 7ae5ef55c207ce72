"""Turns the rounds' figures into medians, tables and JSON."""

import argparse
import json
import os
import platform
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGES = (
    "runflat",
    "numpy",
    "pillow",
    "opencv-python-headless",
    "torch",
    "torchvision",
    "grain",
    "albumentations",
    "nvidia-dali-cuda120",
    "tensorflow-cpu",
    "spdl",
    "turboloader",
    "webdataset",
)


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float
    rounds: Sequence[float]

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values), values)

    def __format__(self, style: str) -> str:
        if len(self.rounds) == 1:
            return format(self.median, style)
        return f"{self.median:{style}} ({self.low:{style}} to {self.high:{style}})"


def summarise(rounds: Sequence[Any]) -> dict[str, Spread]:
    """The spread of each field of a dataclass over the rounds. A field that is ever None is left out."""
    columns = {field: [getattr(one, field) for one in rounds] for field in asdict(rounds[0])}
    return {field: Spread.of(values) for field, values in columns.items() if None not in values}


def table(rows: Iterable[Sequence[str]]) -> str:
    first, *others = zip(*rows, strict=True)
    columns = [[cell.ljust(max(map(len, first))) for cell in first]]
    columns += [[cell.rjust(max(map(len, column))) for cell in column] for column in others]
    return "\n".join("   ".join(row).rstrip() for row in zip(*columns, strict=True))


def figure_table(figures: Mapping[str, Mapping[str, Spread]], labels: Mapping[str, tuple[str, str]]) -> str:
    """A column for each entry of `figures`, and a row for each field that `labels` gives a name and a format."""
    rows = [["", *figures]]
    for field, (label, style) in labels.items():
        if any(field in column for column in figures.values()):
            cells = [format(column[field], style) if field in column else "-" for column in figures.values()]
            rows.append([label, *cells])
    return table(rows)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, help="also write the results to this file")


def write_json(options: argparse.Namespace, results: Mapping[str, object]) -> None:
    """Write the results with what is needed to repeat them, if `--json` was given."""
    if options.json is None:
        return
    document = {"options": vars(options), "machine": _machine(), "versions": _versions(), "results": results}
    text = json.dumps(
        document, indent=2, default=lambda value: asdict(value) if isinstance(value, Spread) else str(value)
    )
    options.json.write_text(text + "\n")


def _machine() -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.processor(),
        "cpus": os.cpu_count(),
        "system": platform.platform(),
        "python": platform.python_version(),
    }


def _versions() -> dict[str, str]:
    return {package.name: package.version for name in PACKAGES for package in metadata.distributions(name=name)}
