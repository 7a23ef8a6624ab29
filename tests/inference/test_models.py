"""Real models behind the Detector: the bundled one, checkpoints, and their exports."""

import dataclasses
import json

import cv2
import numpy as np
import onnx
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import NARROW, build_model, reference_iou, rsdet, shake, write_scene

from rsdet_plugins import Detector
from rsdet_plugins.engine.config import load_config
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats import hrsc
from rsdet_plugins.formats.predictions import read_predictions
from rsdet_plugins.geometry.polygons import rectangles_to_boxes, to_polygons
from rsdet_plugins.inference.backends import Found
from rsdet_plugins.inference.tta import fuse
from rsdet_plugins.zoo import BUNDLED_MODEL


def random_checkpoint(path, config, options):
    model = shake(build_model(config, options), 0.02)
    for module in model.modules():  # real statistics, or all candidates would tie
        module.momentum = 1
    model.extract_feat(torch.randn(2, 3, 96, 96))
    meta = dict(cfg=load_config(config, options).pretty_text, dataset_meta=dict(classes=["a", "b"]))
    torch.save(dict(meta=meta, state_dict=model.state_dict()), path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "options"),
    [
        (NARROW, {"model.roi_head.num_classes": 2, "model.test_cfg.rpn.max_per_img": 400}),
        (
            "msrs-detr_500e_hrsc",
            {
                "model.backbone": dict(widths=[16, 32, 32, 32], depths=[1] * 4, fat_stages=[2]),
                "model.neck": dict(channels=32, depth=1),
                "model.bbox_head": dict(num_classes=2, num_queries=400, num_layers=1),
                "test_dataloader.dataset.pipeline.1.scale": (160, 96),
            },
        ),
    ],
    ids=["RSDB-Net", "MSRS-DETR"],
)
def test_an_export_has_standard_ops_and_predicts_as_its_checkpoint(
    tmp_path, harbours, config, options
):
    checkpoint = random_checkpoint(tmp_path / "a.pth", config, options)
    assert rsdet("export", checkpoint, tmp_path / "a.onnx") == 0
    proto = onnx.load(tmp_path / "a.onnx")
    onnx.checker.check_model(proto)
    assert [opset.domain for opset in proto.opset_import] == [""] and not proto.functions
    assert b"site-packages" not in (tmp_path / "a.onnx").read_bytes()
    scene = harbours / "test/images/test000.png"
    expected, got = (
        Detector(p, 0, precision="fp32")(scene) for p in (checkpoint, tmp_path / "a.onnx")
    )
    assert len(expected) > 10 and got.scores[:10] == pytest.approx(expected.scores[:10], abs=1e-3)
    for polygon in expected.polygons[:10]:
        assert np.abs(got.polygons - polygon).max((1, 2)).min() < 0.1


def crowd_of_ships(real_data):
    """One real ship, 176 times over, in one window."""
    folder = real_data / "hrsc2016/FullDataSet"
    image, xml = folder / "AllImages/100001299.jpg", folder / "Annotations/100001299.xml"
    boxes = rectangles_to_boxes(hrsc.read_annotation(xml).objects.polygons)
    cx, cy, length, _, angle = boxes[boxes[:, 2].argmax()]
    level = cv2.getRotationMatrix2D((cx, cy), np.degrees(angle), 54 / length)
    level[:, 2] += 32 - cx, 11 - cy
    blurred = cv2.GaussianBlur(cv2.imread(str(image)), (0, 0), length / 54 / 3)
    crowd = np.tile(cv2.warpAffine(blurred, level, (64, 23)), (22, 8, 1))
    crowd = cv2.add(
        crowd, np.random.default_rng(0).integers(0, 5, crowd.shape, np.uint8)
    )  # no ties
    return cv2.copyMakeBorder(crowd, 3, 3, 0, 0, cv2.BORDER_REPLICATE)


@pytest.mark.slow
def test_test_predict_and_the_export_give_the_same_boxes_also_in_a_crowd(tmp_path, real_data):
    photo = cv2.imread(str(real_data / "hrsc2016/FullDataSet/AllImages/100001299.jpg"))
    images = dict(photo=cv2.resize(photo[:760, :760], (512, 512)), crowd=crowd_of_ships(real_data))
    for name, pixels in images.items():
        write_scene(tmp_path / "data/test", f"{name}.png")
        cv2.imwrite(str(tmp_path / f"data/test/images/{name}.png"), pixels)
    where = "--data-root", tmp_path / "data", "--work-dir", tmp_path / "run"
    assert rsdet("test", "ships-nano", "bundled", *where, "--precision", "fp32") == 0
    tested, _ = read_predictions(next(tmp_path.glob("run/*/predictions.npz")))
    assert rsdet("export", "bundled", tmp_path / "a.onnx") == 0
    for model in ("bundled", tmp_path / "a.onnx"):
        detector = Detector(model, 0.5, precision="fp32")
        for name, least, most in (("photo", 2, 10), ("crowd", 165, 185)):
            rows = (tested.image_ids == tested.images.index(name)) & (tested.scores >= 0.5)
            polygons = detector(images[name][..., ::-1]).polygons.reshape(-1, 8)
            assert least <= len(polygons) == rows.sum() <= most
            pixels_apart = np.abs(polygons[:, None] - tested.polygons[rows]).max(2)
            assert pixels_apart.min(1).max() < 0.1


@pytest.mark.parametrize("name", ["os.system", "antigravity", "mmdet.os.system"])
def test_a_shared_model_cannot_name_code_to_run(tmp_path, name):
    with safe_open(BUNDLED_MODEL, "pt") as file:
        card = json.loads(file.metadata()["rsdet"])
    card["config"]["model"]["neck"]["encoder"] = dict(type=name)
    save_file(load_file(BUNDLED_MODEL), tmp_path / "a.safetensors", {"rsdet": json.dumps(card)})
    with pytest.raises(InputError, match="not a registered type"):
        Detector(tmp_path / "a.safetensors")


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors", "a.onnx", "missing.pth"])
def test_a_file_that_is_no_model_is_named(tmp_path, name):
    if name != "missing.pth":
        (tmp_path / name).write_text("hello")
    with pytest.raises(InputError, match=name):
        Detector(tmp_path / name)


@pytest.mark.parametrize(
    "box", [(50, 50, 40, 10, np.pi / 2), (30, 30, 70, 60)], ids=["oriented", "horizontal"]
)
def test_fusion_averages_one_objects_boxes_and_discounts_a_lone_one(box):
    def view(shift, *scores, start=0):
        polygons = np.roll(to_polygons(np.array([box], float)), 2 * start, 1) + shift
        both = np.vstack([polygons, polygons + 200])[: len(scores)]
        return Found(both, np.array(scores), np.zeros(len(scores), int), len(box) == 4)

    fused = fuse([view(1, 0.8, 0.9), view(-1, 0.8, start=1), view(0, 0.5, start=2)])
    assert sorted(fused.scores) == pytest.approx([0.3, 0.7])
    best = fused.polygons[fused.scores.argmax()]
    assert reference_iou(best, to_polygons(np.array([box], float))[0]) == pytest.approx(1)


@pytest.mark.slow
def test_the_bundled_model_is_small_and_keeps_its_score(real_data, tmp_path):
    assert BUNDLED_MODEL.stat().st_size < 10**7
    data = real_data / "hrsc2016"
    assert rsdet("test", "ships-nano", "bundled", "--data-root", data, "--work-dir", tmp_path) == 0
    mean = json.loads(next(tmp_path.glob("*/scores.json")).read_text())["mean"]
    assert [mean["voc12_ap50"], mean["voc12_ap75"]] == pytest.approx([0.966, 0.901], abs=0.006)


@pytest.mark.parametrize("zoom", [0.5, 1, 2])
def test_the_bundled_model_finds_ships_at_half_and_twice_the_scale(real_data, zoom):
    detector, found, ships, alarms = Detector("bundled"), 0, 0, 0
    detector.spec = dataclasses.replace(detector.spec, gsd=0.5 / zoom)  # so it keeps the zoom
    for image, xml in list(hrsc.find_samples(real_data / "hrsc2016", "test").values())[::12]:
        result = detector(
            cv2.resize(cv2.imread(str(image))[..., ::-1], None, fx=zoom, fy=zoom), gsd=0.5 / zoom
        )
        truth = hrsc.read_annotation(xml).objects.polygons * zoom
        hits = sum(
            any(reference_iou(ship, p.ravel()) > 0.5 for p in result.polygons) for ship in truth
        )
        found, ships, alarms = found + hits, ships + len(truth), alarms + len(result) - hits
    assert found > 0.8 * ships and alarms < 0.3 * ships


def test_a_light_model_gets_several_windows_at_once_on_a_cpu():
    assert Detector(device="cpu").batch_size == 4
    assert Detector(device="cpu", batch_size=1).batch_size == 1
