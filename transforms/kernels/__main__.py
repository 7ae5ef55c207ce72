"""`python -m runflat.transforms.kernels` compiles all kernels ahead of their first use, as for a container's image."""

import pkgutil

from runflat.transforms import kernels

kernels.load_all([module.name for module in pkgutil.iter_modules(kernels.__path__) if module.name != "__main__"])
