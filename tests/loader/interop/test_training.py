"""A real model learns through the loader, with a sample in the data that crashes its worker."""

import ctypes

import numpy as np
import pytest

pytestmark = pytest.mark.slow


class Points:
    def __len__(self):
        return 128

    def __getitem__(self, index):
        if index == 13:
            ctypes.string_at(0)
        return np.random.normal(index % 2 * 2 - 1, 0.5, 4).astype(np.float32), index % 2


def train(make_loader, output, step):
    loader = make_loader(Points(), 16, shuffle=True, drop_last=True, output=output, num_workers=2)
    losses = [float(step(points, labels)) for _ in range(2) for points, labels in loader]
    assert len(losses) == 16
    assert losses[-1] < losses[0] / 2
    assert [(failure.index, failure.kind) for failure in loader.quarantine] == [(13, "crash")]


def test_paddle_trains(make_loader):
    paddle = pytest.importorskip("paddle")
    model = paddle.nn.Linear(4, 2, paddle.nn.initializer.Constant(0))
    optimizer = paddle.optimizer.SGD(0.5, model.parameters())

    def step(points, labels):
        loss = paddle.nn.functional.cross_entropy(model(points), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    train(make_loader, "paddle", step)


def test_jax_trains(make_loader):
    jax = pytest.importorskip("jax")
    weights = jax.numpy.zeros((4, 2))

    @jax.jit
    @jax.value_and_grad
    def loss_of(weights, points, labels):
        return -(jax.nn.log_softmax(points @ weights) * jax.nn.one_hot(labels, 2)).sum(1).mean()

    def step(points, labels):
        nonlocal weights
        loss, gradient = loss_of(weights, points, labels)
        weights -= 0.5 * gradient
        return loss

    train(make_loader, "jax", step)


def test_jax_never_wraps_a_large_integer(make_loader):
    pytest.importorskip("jax")
    batches = iter(make_loader([2**31 - 1, 2**33 + 5], output="jax"))
    assert next(batches).tolist() == [2**31 - 1]
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        next(batches)


def test_a_failure_in_a_pytorch_subset_names_its_file(make_loader):
    torch = pytest.importorskip("torch")

    class Folder:
        samples = (("a.jpg", 0), ("b.jpg", 1), ("c.jpg", 0))

        def __getitem__(self, index):
            return 1 / (index - 2)

    loader = make_loader(torch.utils.data.Subset(Folder(), [2, 0]), 2)
    list(loader)
    assert [(failure.index, failure.key) for failure in loader.quarantine] == [(0, "c.jpg")]
