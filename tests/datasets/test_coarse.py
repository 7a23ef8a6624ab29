"""Imitations of a coarse sensor."""

import numpy as np
import pytest
import torch
from mmrotate.structures.bbox import RotatedBoxes

from rsdet_plugins.datasets.coarse import Coarsen, DrawCloud


def part(pixels, boxes, source="ports"):
    return dict(
        img=pixels,
        gt_bboxes=RotatedBoxes(torch.tensor(boxes).float().view(-1, 5)),
        gt_ignore_flags=np.zeros(len(boxes), bool),
        source=source,
        zoom=2,
    )


def test_coarsening_blurs_loosens_the_boxes_and_ignores_specks():
    pixels = np.random.default_rng(0).integers(0, 256, (90, 90, 3), np.uint8)
    sample = part(pixels, [(40, 40, 30, 6, 0.3), (10, 10, 4, 11, 0)])
    coarse = Coarsen(["ports"], enlargement=(3, 3))(sample)
    assert coarse["img"].shape == pixels.shape and coarse["img"].std() < pixels.std() / 3
    assert coarse["gt_bboxes"].numpy()[0] == pytest.approx([40, 40, 37.5, 13.5, 0.3])
    assert coarse["gt_ignore_flags"].tolist() == [False, True]
    assert sample["gt_bboxes"].numpy()[0, 2] == 30 and not sample["gt_ignore_flags"].any()
    assert Coarsen(["marinas"])(sample)["img"] is pixels


def test_clouds_are_bright_and_never_cover_a_ship():
    np.random.seed(0)
    sample = part(np.full((160, 160, 3), 30, np.uint8), [(80, 80, 40, 10, 0)])
    clouded = np.stack([DrawCloud(["ports"], 1, (10, 30))(sample)["img"] for _ in range(200)])
    assert 40 < (clouded.max((1, 2, 3)) > 120).sum() < 200
    assert (clouded[:, 75:85, 60:100] == 30).all() and (sample["img"] == 30).all()
