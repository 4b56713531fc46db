"""The homes that `home="project"` keeps."""

from . import _stores
from ._call import blocking

__all__ = ["ls", "prune", "rm"]

ls = blocking(_stores.list_homes)
rm = blocking(_stores.remove_homes)
prune = blocking(_stores.prune_homes)
