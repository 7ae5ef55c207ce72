"""torchvision pins its own torch, so these tests have their own environment, and are not collected elsewhere."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("torchvision") else ["*.py"]
