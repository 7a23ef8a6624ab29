"""Datasets and transforms. The datasets take over the stock names and accept stock arguments."""

import mmrotate.datasets  # noqa: F401  (registers the stock classes, which ours then replace)

from rsdet_plugins.datasets.dota import DOTADataset
from rsdet_plugins.datasets.hrsc import HRSCDataset
from rsdet_plugins.datasets.loading import LoadImage

__all__ = ["DOTADataset", "HRSCDataset", "LoadImage"]
