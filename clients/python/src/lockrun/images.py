"""The store of OCI images, for `image=`."""

from . import _stores
from ._call import blocking

__all__ = ["export_tar", "import_tar", "ls", "prune", "pull", "rm"]

pull = blocking(_stores.pull_image)
import_tar = blocking(_stores.import_image)
export_tar = blocking(_stores.export_image)
ls = blocking(_stores.list_images)
rm = blocking(_stores.remove_images)
prune = blocking(_stores.prune_images)
