import json

import numpy as np
import pytest
import torch
from support import NARROW, build_model, detections, objects, rsdet

from rsdet_plugins.analysis import mistakes
from rsdet_plugins.analysis.cam import activation_maps
from rsdet_plugins.analysis.cost import REST, TOTAL, measure_cost
from rsdet_plugins.formats import dota, hrsc
from rsdet_plugins.formats.images import cv2, read_image
from rsdet_plugins.formats.predictions import write_predictions
from rsdet_plugins.formats.records import Objects
from rsdet_plugins.inference.loading import load_model
from rsdet_plugins.zoo import BUNDLED_MODEL

A, B, C = (50, 50, 40, 10, 0), (150, 50, 80, 10, 0), (250, 250, 100, 100, 0)


def test_the_full_rule_counts_attention_by_hand():
    model = build_model("rtdetr-r18_500e_hrsc")
    costs = measure_cost(model, [np.zeros((128, 160, 3), np.uint8)], depth=2, repeats=0)
    tokens, width = 4 * 5, 256
    layers, products = tokens * (4 * width**2 + 2 * width * 1024), 2 * tokens**2 * width
    assert costs["neck.encoder"].flops == 2 * (layers + products)
    assert costs["neck.encoder"].parameters == 789_760
    assert costs[REST].flops < 0.02 * costs[TOTAL].flops


def test_cost_lists_each_module_of_a_two_stage_model(tmp_path, capsys):
    assert rsdet("analyze", "cost", NARROW, "--repeats", 1, "--json", tmp_path / "a.json") == 0
    modules = json.loads((tmp_path / "a.json").read_text())["modules"]
    assert all(modules[name]["flops"] > 0 for name in ("backbone", "neck", "roi_head.bbox_head.1"))
    assert modules[TOTAL]["parameters"] == sum(p.numel() for p in build_model(NARROW).parameters())
    assert "multiply-adds" in capsys.readouterr().out


def test_the_bundled_models_activations_lie_on_the_ships(real_data):
    folder = real_data / "hrsc2016/FullDataSet"
    image = cv2.resize(read_image(folder / "AllImages/100001299.jpg"), None, fx=0.5, fy=0.5)
    ships = hrsc.read_annotation(folder / "Annotations/100001299.xml").objects.polygons / 2
    found = activation_maps(load_model(BUNDLED_MODEL, precision="fp32")[0], image, 0.5)
    assert found.strides == [8, 16, 32]
    for maps in found.maps.values():
        strongest = int(np.argmax([level.sum() for level in maps]))
        y, x = np.unravel_index(maps[strongest].argmax(), maps[strongest].shape)
        peak = (np.array([x, y]) + 0.5) * found.strides[strongest]
        assert (
            max(cv2.pointPolygonTest(np.float32(s).reshape(4, 2), peak, True) for s in ships) > -16
        )


@pytest.mark.parametrize(("config", "levels"), [(NARROW, 6), ("msrs-detr_cpu_hrsc", 4)])
def test_both_families_have_a_map_for_each_level_and_branch(config, levels):
    model = build_model(config).eval()
    for parameter in model.parameters():  # fresh box heads are 0
        torch.nn.init.normal_(parameter, std=0.05) if not parameter.any() else None
    found = activation_maps(
        model, np.random.default_rng(0).integers(0, 255, (64, 96, 3), np.uint8), 0.3
    )
    by_class, by_box = found.maps.values()
    assert [level.shape[0] for level in by_box] == [-(-64 // stride) for stride in found.strides]
    assert (
        len(by_class) == levels and sum(map(np.sum, by_class)) > 0 and sum(map(np.sum, by_box)) > 0
    )
    assert "extract_feat" not in vars(model)


def test_confusions_misses_and_false_alarms():
    truth = {
        "a": Objects.join([objects(A, B), objects(C, name="dock")]),
        "b": objects(A, difficult=[1]),
    }
    found = detections(
        {
            "a": [(A, 0.9, 1), (A, 0.8, 0), (B, 0.2, 0), (C, 0.7, 0)],
            "b": [(A, 0.9), (A, 0.8), (C, 0.5)],
        },
        ("ship", "dock"),
    )
    review = mistakes.Review.of(found, truth, 0.3)
    assert review.confusion().tolist() == [[1, 0, 1], [1, 0, 0], [1, 1, 0]]
    assert review.misses().tolist() == [1] and review.detections.scores[
        review.false_alarms()
    ].tolist() == [0.9, 0.5]
    assert review.errors_by_scene().tolist() == [2, 1]


def test_ap_by_aspect_follows_the_object_that_a_box_hits():
    slimmer = (50, 50, 40, 7, 0)
    rows = mistakes.ap_by_range(
        detections({"a": [(slimmer, 0.9), (C, 0.8)]}),
        {"a": objects(A, B)},
        "aspect",
        (1, 2, 5, np.inf),
        "voc12_ap50",
    )
    assert np.isnan(rows[0][0]) and rows[1:] == [(1, 1), (0, 1)]


def test_errors_compares_two_models(tmp_path, harbours, capsys):
    truth = {
        path.stem: dota.read_labels(path).polygons for path in harbours.glob("test/labelTxt/*")
    }
    for name, shift in (("exact", 0), ("off", 2)):
        rows = {scene: [(p + shift, 0.9) for p in held[shift:]] for scene, held in truth.items()}
        write_predictions(tmp_path / f"{name}.npz", detections(rows), np.full((2, 2), 224))
    words = (
        "analyze",
        "errors",
        NARROW,
        tmp_path / "exact.npz",
        tmp_path / "off.npz",
        "--data-root",
        harbours,
    )
    assert rsdet(*words, "--out", tmp_path, "--names", "a$b$", "B") == 0
    exact, off = json.loads((tmp_path / "errors.json").read_text())["models"].values()
    assert (exact["slope"], exact["misses"], exact["false_alarms"]) == (0, 0, 0)
    assert off["slope"] == pytest.approx(
        (off["mean"]["voc12_ap75"] - off["mean"]["voc12_ap50"]) * 4
    )
    assert off["misses"] >= 4 and len(list(tmp_path.glob("*.png"))) == 9
    assert rsdet(*words, "--out", tmp_path, "--split", "val") == 2
    assert "which this split lacks" in capsys.readouterr().err


def test_errors_sets_four_models_side_by_side(tmp_path, harbours, monkeypatch):
    truth = {p.stem: dota.read_labels(p).polygons for p in harbours.glob("test/labelTxt/*")}
    odd_scene = max(truth)
    results = [tmp_path / f"{missed}.npz" for missed in range(4)]
    for missed, path in enumerate(results):
        kept = truth | {odd_scene: truth[odd_scene][missed:]}
        rows = {scene: [(polygon, 0.9) for polygon in ships] for scene, ships in kept.items()}
        write_predictions(path, detections(rows), np.full((2, 2), 224))
    sheets = {}
    monkeypatch.setattr(
        "rsdet_plugins.analysis.errors.write_sheet",
        lambda path, title, *layout: sheets.update({path.name: layout}),
    )
    words = "--data-root", harbours, "--out", tmp_path / "out"
    assert rsdet("analyze", "errors", NARROW, *results, *words) == 0
    panels, columns = sheets["side_by_side.png"]
    titles = [f"Model {letter}: {missed} wrong" for missed, letter in enumerate("ABCD")]
    assert [panel.title for panel in panels[:columns]] == [odd_scene, *titles]
    assert rsdet("analyze", "errors", NARROW, *results, *results, *words) == 2


def test_data_and_cam_draw_their_pictures(tmp_path, harbours):
    assert (
        rsdet("analyze", "data", NARROW, "--data-root", harbours, "--out", tmp_path, "--samples", 2)
        == 0
    )
    assert rsdet("analyze", "cam", "bundled", harbours / "val/images", "--out", tmp_path) == 0
    for name in ("statistics", "samples", "val000.cam"):
        assert read_image(tmp_path / f"{name}.png").std() > 20
