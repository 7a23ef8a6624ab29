"""Importing this puts every module of the plugin in its registry."""

import rsdet_plugins.datasets
import rsdet_plugins.engine.checkpoints
import rsdet_plugins.engine.precision
import rsdet_plugins.evaluation.metric
import rsdet_plugins.models
import rsdet_plugins.stock.assigner
import rsdet_plugins.stock.roi_extractors  # noqa: F401
