"""The `cow` changes that lockrun has kept. A result's `kept` is their id."""

from . import _kept
from ._call import blocking

__all__ = ["apply", "discard", "ls", "patch", "show"]

ls = blocking(_kept.ls)
show = blocking(_kept.show)
patch = blocking(_kept.patch)
apply = blocking(_kept.apply)
discard = blocking(_kept.discard)
