import json

import pytest
import torch
from mmrotate.registry import METRICS
from support import A, B, objects, write_scene

from rsdet_plugins.compat.stock_names import strict_checks
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.dota_results import read_results
from rsdet_plugins.formats.predictions import read_predictions


def instances(*boxes):
    return dict(
        bboxes=torch.tensor(boxes, dtype=torch.float32).reshape(-1, 5),
        labels=torch.zeros(len(boxes), dtype=torch.long),
        scores=torch.linspace(0.9, 0.8, len(boxes)),
    )


def sample(name, found, truth=(), ignored=()):
    return dict(
        img_id=name,
        pred_instances=instances(*found),
        gt_instances=instances(*truth),
        ignored_instances=instances(*ignored),
    )


def build(meta=None, **options):
    metric = METRICS.build(dict(type="DOTAMetric", **options))
    metric.dataset_meta = {"classes": ("ship",), **(meta or {})}
    return metric


def evaluate(metric, *samples):
    metric.process(None, samples)
    return metric.evaluate(len(samples))


def test_tiles_are_scored_as_a_whole_scene():
    left, right = (900, 100, 60, 10, 0), (76, 100, 60, 10, 0)
    tiles = sample("P__1024__0___0", [left], [left]), sample("P__1024__824___0", [], [right])
    assert evaluate(build(merge_patches=True), *tiles)["dota/mAP"] == 1


def test_ignored_instances_are_difficult():
    samples = sample("2", [B], ignored=[B]), sample("1", [A], [A])
    assert evaluate(build(), *samples)["dota/mAP"] == 1


def test_labels_of_the_dataset_outrank_those_of_samples():
    metric = build({"truth": {"1": objects(A, B), "not run": objects(A)}}, eval_mode="area")
    assert evaluate(metric, sample("1", [A], [A]))["dota/mAP"] == 0.5


def test_any_threshold_has_its_own_name():
    metrics = evaluate(build(iou_thrs=[0.57, 0.7]), sample("1", [(100, 100, 40, 10, 0)], [A]))
    assert (metrics["dota/AP57"], metrics["dota/AP70"], metrics["dota/mAP"]) == (1, 0, 0.5)


def test_ap_by_size():
    large = (300, 300, 200, 50, 0)
    metric = build(scale_ranges=[(0, 32), (32, 500)])
    metrics = evaluate(metric, sample("1", [(600, 600, 99, 99, 0), A], [A, large]))
    assert (metrics["dota/AP50_size_0_32"], metrics["dota/AP50_size_32_500"]) == (1, 0)


def test_mistakes_are_refused_before_inference(tmp_path):
    with strict_checks(), pytest.raises(InputError, match="'11point'"):
        build(eval_mode="11point")
    with pytest.raises(InputError, match="'my scene'"):
        build({"scenes": {"my scene": None}}, submission=tmp_path / "a.zip")
    write_scene(tmp_path, "P1.jpg")
    with pytest.raises(InputError, match="holds the dataset's images"):
        build({"scenes": {"P1": tmp_path / "images/P1.jpg"}}, show_dir=tmp_path / "images")
    with pytest.raises(InputError, match="cannot write"):
        build(show_dir=tmp_path / "images/P1.jpg/pictures")


def test_stock_options_write_a_submission_once(tmp_path):
    options = dict(format_only=True, merge_patches=True, outfile_prefix=str(tmp_path / "Task1"))
    assert evaluate(build(**options), sample("P1__1024__0___0", [A])) == {}
    assert read_results(tmp_path / "Task1/Task1.zip").images == ("P1",)
    with pytest.raises(InputError, match="exists"):
        build(**options)


def test_raw_predictions_and_scores_are_kept(tmp_path):
    evaluate(build(out_dir=tmp_path), sample("P1__1024__0___0", [A, B], [A]))
    raw, _ = read_predictions(tmp_path / "predictions.npz")
    assert (raw.images, len(raw)) == (("P1__1024__0___0",), 2)
    assert json.loads((tmp_path / "scores.json").read_text())["classes"]["ship"]["voc12_ap75"] == 1


def test_a_validations_slow_files_wait_until_they_are_asked_for(tmp_path):
    metric = build(out_dir=tmp_path / "val", defer_files=True)
    evaluate(metric, sample("1", [B], [A]))
    evaluate(metric, sample("1", [A, B], [A]))
    assert [path.name for path in (tmp_path / "val").iterdir()] == ["scores.json"]
    metric.write_deferred()
    assert len(read_predictions(tmp_path / "val/predictions.npz")[0]) == 2
    assert (tmp_path / "val/pr.png").exists()


def test_inshore_and_offshore_are_scored_beside_the_whole(tmp_path):
    metric = build({"subsets": {"inshore": ["1"], "offshore": ["2"]}}, out_dir=tmp_path)
    metrics = evaluate(metric, sample("1", [A], [A, B]), sample("2", [A], [A]))
    aps = [metrics[f"dota/voc12_ap50{part}"] for part in ("", "_inshore", "_offshore")]
    assert aps == pytest.approx([2 / 3, 1 / 2, 1])
    stored = json.loads((tmp_path / "scores.json").read_text())
    assert stored["subsets"]["inshore"]["mean"]["voc12_ap50"] == 0.5


@pytest.mark.parametrize(("version", "count"), [("1.0", 15), ("1.5", 16), ("2.0", 18)])
def test_a_submission_has_the_files_of_the_datasets_version(tmp_path, version, count):
    evaluate(build({"dota_version": version}, submission=tmp_path / "a.zip"), sample("P1", [A]))
    assert len(read_results(tmp_path / "a.zip").classes) == count


def test_the_stock_radar_configs_metric(tmp_path):
    options = dict(metric="bbox", classwise=True, outfile_prefix=str(tmp_path / "out"))
    metric = METRICS.build(dict(type="RotatedCocoMetric", **options))
    metric.dataset_meta = {"classes": ("ship",)}
    diagonal = (100, 100, 60, 10, 0.8)
    crossing = (100, 100, 60, 10, -0.8)  # has the same upright bounds
    metrics = evaluate(metric, sample(7, [diagonal], [diagonal]), sample(8, [crossing], [diagonal]))
    for key in ("bbox_mAP", "bbox_mAP_50", "ship_precision"):
        assert metrics[f"r_coco/{key}"] == pytest.approx(51 / 101)
    first = json.loads((tmp_path / "out.bbox.json").read_text())[0]
    assert (first["image_id"], first["bbox"]) == (7, pytest.approx(diagonal))
