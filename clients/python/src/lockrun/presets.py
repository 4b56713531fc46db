"""The policy files that `preset=` can name."""

from . import _stores
from ._call import blocking

__all__ = ["ls", "show"]

ls = blocking(_stores.list_presets)
show = blocking(_stores.show_preset)
