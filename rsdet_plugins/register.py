"""Importing this puts every module of the plugin, and of the stack, in its registry."""

import mmdet.utils
import mmrotate.utils

import rsdet_plugins.datasets
import rsdet_plugins.engine.checkpoints
import rsdet_plugins.engine.divergence
import rsdet_plugins.engine.muon
import rsdet_plugins.engine.precision
import rsdet_plugins.engine.progress
import rsdet_plugins.engine.records
import rsdet_plugins.engine.speed
import rsdet_plugins.engine.train_loop
import rsdet_plugins.evaluation.metric
import rsdet_plugins.models
import rsdet_plugins.stock.assigner
import rsdet_plugins.stock.ema
import rsdet_plugins.stock.roi_extractors  # noqa: F401

# MMEngine does this only for a registry that names no modules, and now each names this one.
mmdet.utils.register_all_modules(init_default_scope=False)
mmrotate.utils.register_all_modules(init_default_scope=False)
