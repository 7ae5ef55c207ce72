"""Puts PyTorch's DataLoader on runflat, in every Python that starts below `runflat run`.

Programs set variables such as OMP_NUM_THREADS before their imports. So nothing is imported here: this waits for the
program to import PyTorch, and then for its first loop over a loader. The Python may be an old one that lacks runflat.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MODULE = "torch.utils.data.dataloader"
METHOD = "_get_iterator"  # the one that `patch` replaces


class ImportHook:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != MODULE:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: "Any") -> None:
            execute(module)
            patch_on_first_use(module.DataLoader)

        spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]


def patch_on_first_use(loader_class: "Any") -> None:
    original = getattr(loader_class, METHOD)

    def first_use(loader: "Any") -> "Any":
        try:
            from runflat.interop.torch import patch
        except ImportError as error:
            sys.stderr.write(f"runflat: {sys.executable} cannot import runflat, and keeps PyTorch's loader: {error}\n")
            setattr(loader_class, METHOD, original)
        else:
            patch()
        return getattr(loader_class, METHOD)(loader)

    setattr(loader_class, METHOD, first_use)


def run_shadowed() -> None:
    """Python runs only the first sitecustomize on its path, and Debian or a cluster may have one of its own."""
    later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = PathFinder.find_spec(__name__, later)
    if spec and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if MODULE in sys.modules:  # by a .pth file
        patch_on_first_use(sys.modules[MODULE].DataLoader)
    else:
        sys.meta_path.insert(0, ImportHook())
    run_shadowed()
