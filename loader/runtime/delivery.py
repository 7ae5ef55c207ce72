"""Batches as a framework's tensors, over the same memory or on a device."""

import importlib
import threading
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.collation.tree import map_leaves
from runflat.config import Output


class Delivery:
    """What is done to a batch on its way to the training loop. This one does nothing."""

    copies = False  # whether `send` takes long, and so runs in a thread of its own
    _thread: threading.Thread | None = None

    def begin(self) -> None:
        """In the loop's thread, once the pass has its workers."""

    def enter_thread(self) -> None:
        """In that other thread, before its first batch."""

    def send(self, batch: Any) -> Any:
        """When it returns, nothing reads the batch's memory any more, except through references to it."""
        return batch

    def send_in_thread(self, batch: Any) -> Any:
        if self._thread is not threading.current_thread():
            self.enter_thread()
            self._thread = threading.current_thread()
        return self.send(batch)

    def receive(self, sent: Any) -> Any:
        """In the loop's thread."""
        return sent


def delivery_for(output: Output, device: Any) -> Delivery:
    """Refuses a device that cannot work, and starts none."""
    if device is not None and output not in ("torch", "jax"):
        advice = "Move the batch in your loop" if output == "paddle" else "Pass one of those"
        raise ValueError(f'device needs output="torch" or "jax", but output is "{output}". {advice}, or leave it out.')
    if output == "numpy":
        return Delivery()
    try:
        framework = importlib.import_module(output)
    except ImportError as error:
        raise ImportError(f'output="{output}" needs {output}, which cannot be imported: {error}') from error
    if device is None:
        makers = {"torch": _to_torch, "paddle": _to_paddle, "jax": _to_jax}
        return _InPlace(partial(makers[output], framework))
    if output == "jax":
        return _ToJaxDevice(framework, device)
    try:
        device = framework.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f'With output="torch", device must be such as "cuda:0", not {device!r}: {error}') from None
    return (_ToCuda if device.type == "cuda" else _ToTorchDevice)(framework, device)


class _InPlace(Delivery):
    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._convert = partial(_convert, make)

    def send(self, batch: Any) -> Any:
        return map_leaves(self._convert, batch)


class _ToTorchDevice(Delivery):
    copies = True

    def __init__(self, torch: ModuleType, device: Any) -> None:
        self._torch, self._device = torch, device

    def send(self, batch: Any) -> Any:
        return self._each_tensor(lambda tensor: tensor.to(self._device), batch)

    def _each_tensor(self, move: Callable[[Any], Any], batch: Any) -> Any:
        def moved(value: Any) -> Any:
            value = _convert(self._torch.from_numpy, value)
            return move(value) if isinstance(value, self._torch.Tensor) else value

        return map_leaves(moved, batch)


class _ToCuda(_ToTorchDevice):
    def __init__(self, torch: ModuleType, device: Any) -> None:
        super().__init__(torch, device)
        if (device.index or 0) >= (count := torch.cuda.device_count()):
            raise ValueError(f'device is "{device}", but torch finds {count} CUDA devices. Name one that there is.')

    def begin(self) -> None:
        if self._device.index is None:  # each thread has its own current device
            self._device = self._torch.device("cuda", self._torch.cuda.current_device())

    def enter_thread(self) -> None:
        self._torch.set_num_threads(1)  # for this thread, as in PyTorch's own: the other cores are the workers'

    def send(self, batch: Any) -> Any:
        """The device reads pinned copies, which torch keeps until it has."""
        cuda, tensors = self._torch.cuda, []

        def move(tensor: Any) -> Any:
            tensors.append((tensor.pin_memory() if tensor.is_cpu else tensor).to(self._device, non_blocking=True))
            return tensors[-1]

        with cuda.device(self._device), cuda.stream(stream := _side_stream(cuda, self._device)):
            return self._each_tensor(move, batch), tensors, stream.record_event()

    def receive(self, sent: Any) -> Any:
        batch, tensors, copied = sent
        stream = self._torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        for tensor in tensors:  # or its memory would go to a later batch while this stream still reads it
            tensor.record_stream(stream)
        return batch


@cache
def _side_stream(cuda: Any, device: Any) -> Any:
    """Always the same, since torch keeps freed memory for the stream that took it."""
    return cuda.Stream(device)


class _ToJaxDevice(Delivery):
    copies = True

    def __init__(self, jax: ModuleType, device: Any) -> None:
        if not isinstance(device, (jax.Device, jax.sharding.Sharding)):
            raise ValueError(f'With output="jax", device must be one of jax.devices() or a Sharding, not {device!r}.')
        if not getattr(device, "is_fully_addressable", True):
            raise ValueError(
                "device is a sharding over the devices of other processes too, and a loader has only its own batch. "
                "Leave it out, and call jax.make_array_from_process_local_data in your loop."
            )
        self._jax, self._device = jax, device

    def send(self, batch: Any) -> Any:
        arrays = []

        def put(array: Any) -> Any:
            self._check_fit(array.shape)
            arrays.append(_to_jax(self._jax, array, self._device))
            return arrays[-1]

        batch = map_leaves(
            lambda value: put(value) if isinstance(value, self._jax.Array) else _convert(put, value), batch
        )
        self._jax.block_until_ready(arrays)
        return batch

    def _check_fit(self, shape: tuple[int, ...]) -> None:
        try:
            if isinstance(self._device, self._jax.sharding.Sharding):
                self._device.shard_shape(shape)
        except (ValueError, IndexError, AssertionError) as error:
            raise ValueError(
                f"The batch has an array of shape {shape}, which device={self._device} cannot split evenly. Give a "
                'batch_size that it can, and keep batches full with drop_last=True and on_error="replace". Pad '
                "fields that stay lists, as T.PadBoxes() does."
            ) from error


def _convert(make: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is not np.ndarray or value.dtype.kind not in "biufc":
        return value
    return make(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))


def _to_torch(torch: ModuleType, array: NDArray[Any]) -> Any:
    return torch.from_numpy(array)


def _to_jax(jax: ModuleType, array: NDArray[Any], device: Any = None) -> Any:
    kept = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind in "iu" and kept != array.dtype and (array != array.astype(kept)).any():
        raise OverflowError(
            f"A batch has {array.dtype} values up to {abs(array).max()}, which JAX would wrap round in {kept}. "
            'Call jax.config.update("jax_enable_x64", True), or make that field a string.'
        )
    return jax.device_put(array, device, may_alias=True)


def _to_paddle(paddle: ModuleType, array: NDArray[Any]) -> Any:
    if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max:
        raise OverflowError(
            f"A batch has uint64 values up to {array.max()}, which Paddle would wrap round in int64. "
            "Make that field a string."
        )
    if array.dtype.kind == "u" and array.itemsize > 1:  # Paddle lacks these, and would read uint16 as bfloat16
        array = array.astype(np.int32 if array.itemsize == 2 else np.int64)
    return paddle.base.core.eager.Tensor(value=array, place=paddle.CPUPlace(), zero_copy=True)
