"""The direction of imports between the three folders, and what each may know of."""

import ast
import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest

import runflat

ROOT = Path(__file__).parent.parent
FRAMEWORKS = {"torch", "torchvision", "paddle", "jax", "ray", "albumentations"}


def imports_in(folder, *, below=True):
    """Each file with each name that it imports, in functions too."""
    files = sorted((ROOT / folder).glob("**/*.py" if below else "*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import"
                yield from ((file.name, f"{node.module}.{alias.name}") for alias in node.names)


def using(folder, *packages, below=True):
    prefixes = tuple(f"{package}." for package in packages)
    return [(file, name) for file, name in imports_in(folder, below=below) if f"{name}.".startswith(prefixes)]


@pytest.mark.parametrize("folder", ["workers", "transforms"])
def test_the_lower_folders_import_only_themselves(folder):
    assert using(folder, "runflat") == using(folder, f"runflat.{folder}")


def test_workers_know_nothing_of_images():
    assert not using("workers", "PIL", "cv2", "simplejpeg")


def test_transforms_know_nothing_of_processes():
    assert not using("transforms", "multiprocess", "multiprocessing", "subprocess", "signal", "psutil")


def test_the_core_knows_nothing_of_signals_or_pixels():
    assert not using("loader", "signal", "socket", "mmap", "multiprocess", "subprocess", "cv2", below=False)


def test_sources_and_adapters_know_nothing_of_the_command_line():
    assert not [
        found for folder in ("sources", "interop", "views") for found in using(f"loader/{folder}", "runflat.cli")
    ]
    assert not using("loader/sources", "runflat.interop", "runflat.data_loader", "runflat.workers")


def test_every_public_name_exists_and_brings_no_framework_along():
    code = f"from runflat import *; import sys; assert not {FRAMEWORKS} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert set(dir(runflat)) >= {"DataLoader", "sources", "transforms", "preview"}
    with pytest.raises(AttributeError, match="Loader"):
        _ = runflat.Loader


def test_version_is_that_of_the_installed_package():
    assert runflat.__version__ == importlib.metadata.version("runflat")
