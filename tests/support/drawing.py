"""Steps that keep generators in the places where users' code does. None is given a seed."""

import random

import numpy as np

MODULE_LEVEL = np.random.default_rng()
BEHIND_A_PROPERTY = np.random.default_rng()


class Owner:
    of_the_class = random.Random()

    def __init__(self):
        self.generator = np.random.default_rng()
        self.legacy = np.random.RandomState()
        self.nested = [{"python": random.Random()}]

    @property
    def shared(self):
        return BEHIND_A_PROPERTY

    def __call__(self, sample):
        return {
            "generator": self.generator.random(),
            "legacy": self.legacy.standard_normal(),
            "nested": self.nested[0]["python"].random(),
            "class": self.of_the_class.random(),
            "module": MODULE_LEVEL.random(),
            "property": self.shared.random(),
        }

    def states(self):
        return self.generator.bit_generator.state, self.of_the_class.getstate(), MODULE_LEVEL.bit_generator.state


class Lazy:
    rng = None

    def __call__(self, sample):
        self.rng = self.rng or np.random.default_rng()
        return {"lazy": self.rng.random()}
