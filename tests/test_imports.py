"""The order of the folders, and what each may know of. Lazy and type-only imports count too."""

import ast
import graphlib
import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest

import runflat

ROOT = Path(__file__).parent.parent
FRAMEWORKS = {"torch", "torchvision", "paddle", "jax", "ray", "albumentations"}
# Each may import only from the lines above its own.
ORDER = [
    "storage",
    "workers transforms checks errors log nesting seeds",
    "dataset shared_rows",
    "collation generators sources",
    "failures",
    "sampling",
    "samplers cache reports",
    "config execution",
    "runtime",
    "data_loader",
    "interop",
    "views",
    "cli",
    "__init__ __main__",
]
TRANSFORMS_ORDER = ["errors", "kernels", "codecs", "render", "shared", "ops", "__init__"]
CORE = ("sampling", "runtime", "execution", "collation", "failures")
# Those of named tuples, and those of other libraries for which there is no public way.
BORROWED = {
    "_asdict",
    "_replace",
    "_exit",
    "_bootstrap",
    "_resource_tracker",
    "_fd",
    "_share_fd_cpu_",
    "_share_filename_cpu_",
    "_new_shared_filename_cpu",
    "_worker_info",
    "_get_default_store",
    "_forward_hooks",
    "_forward_pre_hooks",
}


def sources():
    for folder, package in {"loader": (), "workers": ("workers",), "transforms": ("transforms",)}.items():
        for file in (ROOT / folder).rglob("*.py"):
            parts = file.relative_to(ROOT / folder).with_suffix("").parts
            yield ".".join(("runflat", *package, *parts)), ast.parse(file.read_text())


TREES = dict(sources())


def names_imported(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def home(name):
    """The module of ours that is, or that holds, this name."""
    parent = name.rpartition(".")[0]
    return next(filter(TREES.__contains__, (name, f"{name}.__init__", parent, f"{parent}.__init__")), None)


GRAPH = {module: set(filter(None, map(home, names_imported(module)))) for module in TREES}


def using(folders, *packages):
    modules = [module for module in TREES if module.split(".")[1] in folders]
    assert modules
    return [(each, name) for each in modules for name in names_imported(each) if name.split(".")[0] in packages]


def against_the_order(order, part_of):
    level = {name: number for number, line in enumerate(order) for name in line.split()}
    pairs = {(module, used) for module in GRAPH for used in GRAPH[module] if part_of(module) and part_of(used)}
    return [(a, b) for a, b in pairs if part_of(a) != part_of(b) and level[part_of(a)] <= level[part_of(b)]]


def test_no_import_cycle():
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_folders_import_only_from_those_below_them():
    assert not against_the_order(ORDER, lambda module: module.split(".")[1])


def test_the_folders_of_transforms_have_an_order_too():
    def part_of(module):
        _, folder, name, *_ = *module.split("."), ""
        return folder == "transforms" and (name if name in TRANSFORMS_ORDER else "shared")

    assert not against_the_order(TRANSFORMS_ORDER, part_of)


def test_no_module_reads_another_objects_private_attributes():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__") and name not in BORROWED

    attributes = [
        (module, ast.unparse(node))
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and is_private(node.attr)
        if ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    imported = [name for module in TREES for name in names_imported(module) if name.startswith("runflat.")]
    assert not attributes + [name for name in imported if is_private(name.rpartition(".")[2])]


def test_workers_know_nothing_of_images():
    assert not using(["workers"], "PIL", "cv2", "simplejpeg")


def test_transforms_know_nothing_of_processes():
    assert not using(["transforms"], "multiprocess", "multiprocessing", "subprocess", "signal", "psutil")


def test_the_core_knows_nothing_of_signals_or_pixels():
    assert not using(CORE, "signal", "socket", "mmap", "multiprocess", "subprocess", "cv2")


def test_sources_know_nothing_of_workers():
    assert not [name for _, name in using(["sources"], "runflat") if name.startswith("runflat.workers")]


def test_every_public_name_exists_and_brings_no_framework_along():
    code = f"from runflat import *; import sys; assert not {FRAMEWORKS} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert set(dir(runflat)) >= {"DataLoader", "sources", "transforms", "preview"}
    with pytest.raises(AttributeError, match="Loader"):
        _ = runflat.Loader


def test_version_is_that_of_the_installed_package():
    assert runflat.__version__ == importlib.metadata.version("runflat")
