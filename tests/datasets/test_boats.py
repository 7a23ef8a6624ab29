"""Boats that are drawn into training images."""

import numpy as np
import pytest
import torch
from mmrotate.structures.bbox import RotatedBoxes

from rsdet_plugins.datasets.augmenting import RandomWarp
from rsdet_plugins.datasets.boats import DrawBoats
from rsdet_plugins.errors import InputError

WATER, SAND = (60, 50, 30), (90, 130, 160)


def scene(colour, roughness=1, source="ports"):
    pixels = np.random.default_rng(0).normal(colour, roughness, (64, 64, 3)).astype(np.uint8)
    no_labels = dict(gt_bboxes_labels=np.zeros(0, np.int64), gt_ignore_flags=np.zeros(0, bool))
    return dict(img=pixels, gt_bboxes=RotatedBoxes(torch.zeros(0, 5)), source=source, **no_labels)


def warp(sample, seed=0, **settings):
    np.random.seed(seed)
    steps = [dict(type="DrawBoats", sources=["ports"], **settings)] if settings else []
    return RandomWarp((192, 192), zoom=(3, 3), shift=0, each_part=steps)(sample)


@pytest.mark.parametrize("seed", range(8))
def test_a_boat_lies_in_its_box_and_its_wake_behind_it(seed, in_scope):
    sample = scene(WATER)
    plain = warp(sample, seed)["img"].astype(float)
    for wakes in (0, 1):
        drawn = warp(sample, seed, tries=1, lengths=(8, 8), wakes=wakes)
        ((cx, cy, length, beam, angle),) = drawn["gt_bboxes"].numpy()
        assert length == pytest.approx(3 * 10.5) and drawn["gt_bboxes_labels"].tolist() == [0]
        added = (drawn["img"] - plain).sum(2)
        y, x = np.mgrid[:192, :192] + 0.5
        ahead = (x - cx) * np.cos(angle) + (y - cy) * np.sin(angle)
        aside = (y - cy) * np.cos(angle) - (x - cx) * np.sin(angle)
        inside = (abs(ahead) < length / 2) & (abs(aside) < beam / 2)
        astern = added[ahead <= -length / 2].sum() / added.sum()
        assert added[inside].sum() / added.sum() + astern > 0.93
        assert (astern > 0.03) == bool(wakes)
    assert (sample["img"] == scene(WATER)["img"]).all()


@pytest.mark.parametrize(
    "sample", [scene(SAND), scene(WATER, 20), scene(WATER, 0), scene(WATER, source="marinas")]
)
def test_land_padding_and_other_sources_get_none(sample, in_scope):
    drawn = warp(sample, tries=20)
    assert not len(drawn["gt_bboxes"]) and (drawn["img"] == warp(sample)["img"]).all()


def test_it_says_where_it_belongs():
    with pytest.raises(InputError, match="each_part"):
        DrawBoats(["ports"])(scene(WATER))
