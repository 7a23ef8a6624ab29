"""The fixed-shape step and prediction against the models' own, and what CUDA graphs need."""

from contextlib import nullcontext
from contextvars import ContextVar

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from speed_support import (
    FAMILIES,
    SHIPS,
    TWO_STAGE,
    assert_same_detections,
    own_losses,
    own_predictions,
    padded_inputs,
    padded_losses,
    ship_batch,
    small_model,
    terms_and_gradients,
)
from support import NARROW, build_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rsdet_plugins.compat import roi_extractors
from rsdet_plugins.engine.predicting import Boxes, Predictor, with_room_for_crowds
from rsdet_plugins.models.interface import PaddedInterface, tensor_interface
from rsdet_plugins.models.two_stage.sampling import BACKGROUND, NO_TARGET, draw_sample, pad_objects


def mixed_sizes(kind, counts):
    """The second image is smaller, so the batch has padding."""
    batch, small = ship_batch(kind, counts), ship_batch(kind, counts, (62, 50))
    return {key: [batch[key][0], small[key][1]] for key in batch}


@pytest.mark.parametrize(
    ("kind", "counts"),
    [*((kind, (3, 1)) for kind in TWO_STAGE), ("rsdb-net", (3, 0)), ("roi-trans", (0, 0))],
)
def test_two_stage_losses_and_gradients_are_the_stock_codes(device, kind, counts):
    model, batch = small_model(kind, device), mixed_sizes(kind, counts)
    expected = terms_and_gradients(model, own_losses, batch)
    got = terms_and_gradients(model, padded_losses, batch, True)
    torch.testing.assert_close(got, expected, atol=3e-4, rtol=3e-4)


@pytest.mark.parametrize("kind", ["detr", "oriented-detr"])
@pytest.mark.parametrize("counts", [(3, 1), (0, 0)])
def test_padding_a_detrs_objects_changes_no_loss_or_gradient(device, kind, counts):
    model, batch = small_model(kind, device), mixed_sizes(kind, counts)
    expected = terms_and_gradients(model, own_losses, batch)
    got = terms_and_gradients(model, padded_losses, batch, True)
    torch.testing.assert_close(got[0], expected[0], atol=1e-4, rtol=1e-4)
    for name, gradient in expected[1].items():
        assert (got[1][name] - gradient).norm() <= 0.01 * gradient.norm() + 1e-3, name


@pytest.mark.parametrize("kind", [*TWO_STAGE, "detr", "oriented-detr"])
def test_predictions_are_the_models_own(device, kind):
    model, batch = small_model(kind, device).eval(), mixed_sizes(kind, (0, 0))
    predictor = Predictor.for_final_model(model)
    assert isinstance(predictor.interface, PaddedInterface) and predictor.model is not model
    assert_same_detections(predictor.detect_once(batch["inputs"]), own_predictions(model, batch))


class OpLog(TorchDispatchMode):
    """Each op with its tensors' shapes and its other arguments."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        self.ops.append((func, [getattr(leaf, "shape", leaf) for leaf in leaves]))
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind", FAMILIES)
def test_batches_of_one_bucket_run_the_same_ops_and_never_read_back(kind, monkeypatch):
    """The meta device has no values, so any attempt to read one fails."""
    model, logs = small_model(kind).to("meta"), []
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it has none either
    monkeypatch.setattr(roi_extractors, "needs_fixed_shapes", ContextVar("", default=True))
    interface = tensor_interface(model, for_training=True)
    for batch in (ship_batch(kind), ship_batch(kind, (0, 0)), mixed_sizes(kind, (2, 3))):
        inputs = padded_inputs(interface, batch, "meta", in_buckets=True)
        model.train().zero_grad()
        with OpLog() as log:
            model.parse_losses(interface.losses(*inputs))[0].backward()
            model.eval()
            with torch.no_grad():
                assert interface.detect(*inputs[:2]).scores.shape[0] == 2
        logs.append(log.ops)
    assert len(logs[1]) > 500 and logs[1] == logs[2]  # the first also made constants


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"), [(9, 30, (4, 12)), (2, 30, (2, 14)), (9, 3, (4, 3))]
)
def test_sampling_fills_its_quotas_evenly(positives, negatives, expected):
    head = build_model(NARROW).rpn_head
    head.sampler.num, head.sampler.pos_fraction = 16, 0.25
    assigned = torch.tensor([1] * positives + [BACKGROUND] * negatives + [NO_TARGET] * 20)
    anchors = torch.tensor([0.0, 0, 9, 9]).expand(300, len(assigned), 4)
    objects = pad_objects(ship_batch("rsdb-net", [3] * 300)["data_samples"], False)
    sample = draw_sample(head.sampler, head.bbox_coder, anchors, assigned.expand(300, -1), objects)
    assert assigned[sample.rows[sample.is_positive]].tolist() == [1] * expected[0] * 300
    assert assigned[sample.rows[sample.is_negative]].tolist() == [BACKGROUND] * expected[1] * 300
    drawn = sample.rows[sample.is_filled].bincount(minlength=len(assigned)) / 300
    shares = [expected[0] / positives] * positives + [expected[1] / negatives] * negatives
    assert drawn.tolist() == pytest.approx(shares + [0] * 20, abs=0.12)


def test_what_a_source_leaves_unlabelled_is_not_taught_as_background():
    model = small_model("oriented-detr")

    def class_losses(region=None, **metainfo):
        torch.manual_seed(0)
        batch = ship_batch("oriented-detr", (0,))
        batch["data_samples"][0].set_metainfo(metainfo)
        if region:
            batch["data_samples"][0].ignored_instances = InstanceData(bboxes=torch.tensor([region]))
        losses = padded_losses(model, batch)
        return np.array([losses["loss_cls"].item(), losses["dense_loss_cls"].item()])

    labelled = class_losses()
    assert (labelled > 0).all() and class_losses(unlabelled_below=1e4).tolist() == [0, 0]
    assert class_losses(unlabelled_below=0.1)[0] == pytest.approx(labelled[0])
    halves = [class_losses((x, 32, 2000, 2000, 0.0)) for x in (-951.9, 1048.1)]
    assert sum(halves) == pytest.approx(labelled, rel=1e-4) and min(h[1] for h in halves) > 0


def test_only_a_crowded_image_gets_more_room():
    def finder(objects):
        def detect(capacity):
            found = min(objects, 85 * capacity)
            return Boxes(np.zeros((found, 5)), np.full(found, 0.9), np.full(found, capacity))

        return with_room_for_crowds(detect(1), 100, detect)

    assert [(len(x.scores), x.labels[0]) for x in map(finder, (20, 21, 80, 176))] == [
        (20, 1),
        (21, 4),
        (80, 4),
        (176, 16),
    ]


@pytest.mark.parametrize("kind", ["roi-trans", "oriented-detr"])
def test_a_larger_capacity_has_more_rows(kind):
    model = small_model(kind).eval()
    interface = tensor_interface(model)
    if kind == "roi-trans":
        model.roi_head.test_cfg["max_per_img"] = 20
    inputs = padded_inputs(interface, ship_batch(kind, (len(SHIPS),)))[:2]
    with torch.no_grad():
        assert interface.detect(*inputs, capacity=4).scores.shape[1] == 4 * interface.room
