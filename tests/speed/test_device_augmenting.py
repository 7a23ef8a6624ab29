"""Images that are painted by batch on a device, against those that OpenCV paints one by one."""

import colorsys
import logging
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from mmdet.datasets.transforms import PackDetInputs, RandomFlip
from mmengine.dataset import BaseDataset, RepeatDataset, pseudo_collate
from mmengine.hooks import Hook
from mmrotate.structures.bbox import RotatedBoxes
from plotless import without_plots  # noqa: F401
from support import logged
from torch.utils.data import ConcatDataset, DataLoader

from rsdet_plugins.datasets import batch_painting
from rsdet_plugins.datasets.augmenting import RandomHSV, RandomWarp
from rsdet_plugins.datasets.batch_painting import PlannedImage, paint_batch
from rsdet_plugins.datasets.frames import IDENTITY, Frame, Patch
from rsdet_plugins.engine import config
from rsdet_plugins.engine.runner import build_runner
from rsdet_plugins.engine.seeded_batches import seeded_batches

FLIP = RandomFlip(prob=0.75, direction=["horizontal", "vertical", "diagonal"])


def noise(number):
    """Each number has a size of its own. Noise shows a shift by a tenth of a pixel."""
    rng = np.random.default_rng(number)
    height, width = 60 + 30 * number, 200 - 20 * number
    boxes = rng.uniform((0, 0, 10, 4, -1), (width, height, 30, 8, 1), (12, 5))
    return dict(
        img=rng.integers(0, 256, (height, width, 3), np.uint8),
        gt_bboxes=RotatedBoxes(boxes.astype(np.float32)),
        gt_bboxes_labels=np.zeros(12, np.int64),
        gt_ignore_flags=np.zeros(12, bool),
        draw_sample=lambda: noise(np.random.randint(6)),
    )


class Noise(BaseDataset):
    def __init__(self, *steps):
        pipeline = [lambda results: noise(results["sample_idx"]), *steps, PackDetInputs()]
        super().__init__(pipeline=pipeline)

    def load_data_list(self):
        return [{}] * 6


def samples(dataset, augment_on, collate=pseudo_collate, workers=0):
    loader = DataLoader(dataset, 4, collate_fn=collate, num_workers=workers)
    with seeded_batches(loader, range(2), 0, 7, augment_on=augment_on) as batches:
        return [pair for b in batches for pair in zip(b["inputs"], b["data_samples"], strict=True)]


def differences(dataset, device, **options):
    """Of all pixels' values. The labels must be the same."""
    found = []
    on_host, on_device = samples(dataset, None), samples(dataset, torch.device(device), **options)
    for (expected, theirs), (image, ours) in zip(on_host, on_device, strict=True):
        assert (image.dtype, image.device.type) == (torch.uint8, device)
        assert ours.metainfo == theirs.metainfo
        assert ours.gt_instances.bboxes.tensor.equal(theirs.gt_instances.bboxes.tensor)
        found.append((image.cpu().float() - expected).abs().flatten())
    return torch.cat(found)


def invert(part):
    return part | dict(img=255 - part["img"])


@pytest.mark.parametrize(
    "settings",
    [
        dict(),
        dict(turn="any", mosaic=0.5, focus=0.5, roam=True, fills=(0, 114, 255)),
        dict(zoom=(3, 6), turn="right_angles", mosaic=1),
        dict(zoom=(0.1, 0.4)),  # the sources are too large to send
        dict(zoom=(0.1, 0.7), smooth=True, turn="any", mosaic=0.5),
        dict(shift=3),  # most sources miss the frame
        dict(zoom=(0.4, 0.6), mosaic=0.5, max_objects=3),
        dict(mosaic=0.5, each_part=[invert]),
        dict(stages=[dict(epoch=2, size=(32, 64))]),
    ],
)
def test_warps_and_flips_are_opencvs(device, settings):
    found = differences(Noise(RandomWarp((56, 40), **settings), FLIP), device)
    # OpenCV rounds each place to a 32nd of a pixel.
    assert found.max() <= 8 and found.mean() < 1


def test_colours_are_opencvs(device):
    still = RandomWarp((56, 40), zoom=(1, 1), shift=0)
    found = differences(Noise(still, FLIP, RandomHSV((0.3, 0.7, 0.4))), device)
    # A hue that lies halfway between two of the 180 may go to either.
    assert found.mean() < 0.7 and (found > 2).float().mean() < 0.02


def test_a_table_moves_colours_as_hsv_is_defined(device):
    hsv = np.random.default_rng(0).integers((0, 100, 100), (180, 256, 256), (50, 3))
    table = np.column_stack([(np.arange(256) + 45) % 180, np.arange(256) // 2, np.arange(256)])

    def as_bgr(colours):
        rgb = [colorsys.hsv_to_rgb(*colour) for colour in colours / (180, 255, 1)]
        return np.array([rgb])[..., ::-1].round().astype(np.uint8)

    frame = Frame([Patch(as_bgr(hsv), IDENTITY, (0, 0, 50, 1))], fill=0, shown_width=50)
    (image,) = paint_batch([PlannedImage.of(frame, table, None)], torch.device(device))
    expected = as_bgr(np.take_along_axis(table, hsv, 0))
    assert cv2.absdiff(image.permute(1, 2, 0).cpu().numpy(), expected).max() <= 1


def test_joined_datasets_may_differ_in_their_steps_and_stay_as_they_were():
    repeated = RepeatDataset(Noise(RandomWarp((32, 32))), 2)
    dataset = ConcatDataset([Noise(RandomWarp((56, 40)), RandomHSV()), repeated])
    assert differences(dataset, "cpu", workers=1).mean() < 1.5
    assert dataset[0]["inputs"].shape == (3, 40, 56) and dataset[6]["inputs"].shape == (3, 32, 32)


def test_painting_reads_nothing_back():
    dataset = Noise(RandomWarp((56, 40), mosaic=0.5, max_objects=3), RandomHSV(), FLIP)
    images = [image for image, _ in samples(dataset, torch.device("meta"))]
    assert len(images) == 12 and all(x.is_meta and x.shape == (3, 40, 56) for x in images)


class InvertingWarp(RandomWarp):
    def transform(self, results):
        return invert(super().transform(results))


class InvertingHSV(RandomHSV):
    def transform(self, results):
        return invert(results)


class InvertingNoise(Noise):
    def prepare_data(self, idx):
        packed = super().prepare_data(idx)
        return packed | dict(inputs=255 - packed["inputs"])


WARP = RandomWarp((56, 40))


@pytest.mark.parametrize(
    ("dataset", "collate", "reason"),
    [
        (Noise(WARP, invert), pseudo_collate, "invert follows RandomWarp"),
        (Noise(WARP, InvertingHSV()), pseudo_collate, "InvertingHSV follows"),
        (Noise(WARP, FLIP, FLIP), pseudo_collate, "RandomFlip follows"),
        (Noise(InvertingWarp((56, 40))), pseudo_collate, "no unedited RandomWarp"),
        (InvertingNoise(WARP), pseudo_collate, "InvertingNoise prepares samples"),
        (Noise(WARP), partial(lambda batch: pseudo_collate(batch)), "collate_fn of its own"),
    ],
)
def test_a_users_own_step_gets_its_pixels(dataset, collate, reason, caplog):
    with caplog.at_level(logging.INFO, "rsdet"):
        assert differences(dataset, "cpu", collate=collate).max() == 0
    assert reason in caplog.text


@pytest.mark.parametrize("switched_on", [False, True])
def test_a_run_paints_on_its_device_only_if_told_to(harbours, tmp_path, monkeypatch, switched_on):
    options = {"train_cfg.max_epochs": 1, "train_dataloader.num_workers": 1}
    if switched_on:
        options["default_hooks.speed.augment_on_device"] = True
    cfg = config.load_config("ships-nano", options, None, str(tmp_path))
    config.set_sizes(cfg, image=96, crop=96)
    dataset = dict(type="DOTADataset", data_root=str(harbours), split="train", max_images=2)
    cfg.train_dataloader.dataset.update(dataset, metainfo=dict(classes=["ship"]))
    runner, warps, shapes = build_runner(cfg), [], set()
    warp = batch_painting._warp
    monkeypatch.setattr(batch_painting, "_warp", lambda *args: warps.append(1) or warp(*args))

    class Looks(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            shapes.update(tuple(image.shape) for image in data_batch["inputs"])

    runner.register_hook(Looks())
    runner.train()
    assert shapes == {(3, 96, 96)} and np.isfinite(logged(tmp_path, "loss")).all()
    assert len(warps) == switched_on * runner.iter and runner.iter
