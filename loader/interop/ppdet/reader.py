"""From a reader's section of a config to a DataLoader, by the rules of the config's version."""

import inspect
from typing import Any

from runflat.data_loader import DataLoader
from runflat.interop.ppdet import v0_reader
from runflat.interop.ppdet.config import ConfigError, Section, is_2x, read_config, suggestion
from runflat.interop.ppdet.v2 import reader as v2_reader
from runflat.sources.files import PathLike


def load_reader(path: PathLike, section: str = "TrainReader", **overrides: Any) -> DataLoader:
    """Build a DataLoader from a PaddleDetection 2.x or 0.x config. Its batches are dicts, as the models take them.

    It raises ConfigError for what cannot be built, and ChainError for operators that cannot work in their order.

    Args:
        path: The YAML config file.
        section: The name of the reader in it.
        **overrides: Reader keys that replace the config's, such as `dataset` or `batch_size`, and DataLoader options.
    """
    config = _config(path, section)
    keys, load = (v2_reader.KEYS, v2_reader.load) if is_2x(config) else (v0_reader.KEYS, v0_reader.load)
    options = {name: overrides.pop(name) for name in list(overrides) if name not in keys}
    known = set(inspect.signature(DataLoader).parameters) - {"transform", "batch_transform"}
    for name in options.keys() - known:
        raise TypeError(f"{name} is not a reader key or an option of the loader.{suggestion(name, [*keys, *known])}")
    return load(config, section, overrides, options)


def check_reader(path: PathLike, section: str = "TrainReader") -> None:
    """Check a reader's operators without any data. It raises ConfigError or ChainError as `load_reader` would.

    Args:
        path: The YAML config file.
        section: The name of the reader in it.
    """
    config = _config(path, section)
    (v2_reader.check if is_2x(config) else v0_reader.check)(config, section)


def _config(path: PathLike, section: str) -> Section:
    config = read_config(path)
    if not isinstance(config.get(section), Section):
        found = [str(key) for key, value in config.items() if str(key).endswith("Reader") and value]
        raise ConfigError(f"{path} has no section {section}. Its readers: {', '.join(found) or 'none'}.")
    return config
