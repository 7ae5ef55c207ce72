"""The operators that a 2.x config may name."""

from runflat.interop.ppdet.base import Operator

OPERATORS: list[type[Operator]] = []
