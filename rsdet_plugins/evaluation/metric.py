"""The scorers and the submission writer as MMEngine metrics."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmdet.structures.bbox import get_box_tensor
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmrotate.evaluation import metrics as stock
from mmrotate.registry import METRICS

from rsdet_plugins.compat.stock_names import ReplacesStock, argument_names
from rsdet_plugins.errors import InputError
from rsdet_plugins.evaluation import report
from rsdet_plugins.evaluation.by_class import with_subsets
from rsdet_plugins.evaluation.coco_scorer import check_max_detections, score_by_coco
from rsdet_plugins.evaluation.plots import plot_precision_recall
from rsdet_plugins.evaluation.ranking import Scores, ap_key
from rsdet_plugins.evaluation.scorer import score_detections
from rsdet_plugins.formats import dota, dota_results
from rsdet_plugins.formats.files import check_replaceable, prepare_file, prepare_folder, write_text
from rsdet_plugins.formats.pictures import picture_paths, write_pictures
from rsdet_plugins.formats.predictions import write_predictions
from rsdet_plugins.formats.records import Detections, Objects
from rsdet_plugins.geometry.polygons import rectangles_to_boxes, to_polygons
from rsdet_plugins.ops.tensors import to_array
from rsdet_plugins.tiling.grid import locate_tile
from rsdet_plugins.tiling.merging import merge_detections, merge_labels

_PROTOCOL_OF_MODE = {"11points": "voc07", "area": "voc12"}


class _ImageResult(NamedTuple):
    image_id: int | str  # COCO's is a number
    path: str | None
    size: tuple[int, int]  # width and height
    boxes: np.ndarray  # (N, 4) upright, (N, 5) rotated or (N, 8) quadrilateral
    scores: np.ndarray
    labels: np.ndarray
    truth: Objects | None  # from the sample, if the dataset does not offer its own

    @property
    def name(self) -> str:
        return str(self.image_id)


def _boxes(instances: Mapping[str, Any]) -> np.ndarray:
    return to_array(get_box_tensor(instances["bboxes"]))


def _as_detections(results: Sequence[_ImageResult], classes: Sequence[str]) -> Detections:
    boxes = [result.boxes for result in results if len(result.boxes)]
    return Detections(
        images=tuple(result.name for result in results),
        classes=tuple(classes),
        image_ids=np.repeat(np.arange(len(results)), [len(result.scores) for result in results]),
        labels=np.concatenate([result.labels for result in results]),
        scores=np.concatenate([result.scores for result in results]),
        polygons=to_polygons(np.concatenate(boxes or [results[0].boxes])),
        horizontal=all(result.boxes.shape[-1] == 4 for result in results),
    )


@METRICS.register_module(force=True)
class DOTAMetric(ReplacesStock, BaseMetric):
    """Merges tiles, scores whole scenes by DOTA's rules and writes results.

    It takes the stock class's arguments. Truth comes from the dataset's label files if it offers
    them, as ours do, and otherwise from the samples.

    Args:
        iou_thrs: The thresholds of the metrics `AP<percent>`, whose mean is `mAP`.
        scale_ranges: Ranges of the square root of the area, in pixels, to score by themselves.
        eval_mode: Whether those are VOC07's AP ("11points") or VOC12's ("area").
        iou_thr: The threshold of the NMS that merges tiles.
        out_dir: The folder for predictions.npz, scores.json and pr.png.
        defer_files: Whether predictions.npz and pr.png wait for a call of `write_deferred`. They
            take longer than the scores, and of many validations only the last one's are kept.
        submission: The zip to write for DOTA's server.
        outfile_prefix: Writes that zip as `outfile_prefix`/<its name>.zip, with any classes.
        show_dir: The folder for pictures of the detections from `show_score_thr` on.
        overwrite: Whether the zip and the pictures may replace files that are there.
        format_only: Whether to write without scoring.
    """

    default_prefix = "dota"
    stock_class = stock.DOTAMetric

    @classmethod
    def stock_only_feature(cls, arguments: Mapping[str, Any]) -> str | None:
        if arguments.get("outfile_prefix") and not arguments.get("merge_patches"):
            return "a JSON file of the unmerged tiles' detections"
        return None

    def __init__(
        self,
        iou_thrs: float | Sequence[float] = 0.5,
        scale_ranges: Sequence[tuple[float, float]] | None = None,
        eval_mode: str = "11points",
        iou_thr: float | None = None,
        out_dir: str | None = None,
        submission: str | None = None,
        overwrite: bool = False,
        show_dir: str | None = None,
        show_score_thr: float = 0.3,
        format_only: bool = False,
        outfile_prefix: str | None = None,
        defer_files: bool = False,
        # Stock switches with nothing left to choose: tiles and box types are recognised.
        metric: str | Sequence[str] = "mAP",
        merge_patches: bool = True,
        predict_box_type: str = "rbox",
        **kwargs: Any,
    ) -> None:
        # "gpu" gathers through the process group, on CPUs too, and needs no shared folder.
        super().__init__(**{"collect_device": "gpu", **kwargs})
        if eval_mode not in _PROTOCOL_OF_MODE:
            raise InputError(f"eval_mode is {eval_mode!r}; use '11points' or 'area'.")
        self.thresholds = np.atleast_1d(iou_thrs).tolist()
        if not all(0 <= threshold < 1 for threshold in self.thresholds):
            raise InputError(f"iou_thrs must be from 0 to below 1, got {iou_thrs}.")
        self.is_for_server = bool(submission)
        if outfile_prefix and not submission:
            submission = f"{outfile_prefix}/{Path(outfile_prefix).name}.zip"
        self.protocol = _PROTOCOL_OF_MODE[eval_mode]
        self.scale_ranges = scale_ranges or ()
        self.merge_iou = iou_thr
        self.format_only = format_only
        self.show_score_thr = show_score_thr
        self.overwrite = overwrite
        self.defer_files = defer_files
        self.out_dir = Path(out_dir) if out_dir else None
        self.submission = Path(submission) if submission else None
        self.show_dir = Path(show_dir) if show_dir else None
        self.scores: Scores | None = None  # of the last evaluation
        self.scenes: list[str] = []  # that those are of
        self._deferred: tuple[Detections, np.ndarray] | None = None
        for folder in filter(None, (self.out_dir, self.show_dir)):
            prepare_folder(folder)

    @property
    def dataset_meta(self) -> dict[str, Any]:
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: dict[str, Any]) -> None:
        """The loop sets this before inference, so it is the time to refuse."""
        self._dataset_meta = meta
        scenes = meta.get("scenes", {})
        if self.submission:
            prepare_file(self.submission, self.overwrite)
            self._submitted_classes()
            dota_results.check_scene_names(scenes)
        if self.show_dir:
            image_folders = {Path(path).parent for path in scenes.values() if path}
            if any(folder.samefile(self.show_dir) for folder in image_folders):
                raise InputError(
                    f"{self.show_dir} holds the dataset's images. Name another folder."
                )
            check_replaceable(picture_paths(self.show_dir, scenes), self.overwrite)

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            instances = sample["pred_instances"]
            if "ori_shape" in sample:
                size = tuple(sample["ori_shape"][1::-1])
            else:
                size = locate_tile(str(sample["img_id"])).presumed_size
            result = _ImageResult(
                image_id=sample["img_id"],
                path=sample.get("img_path"),
                size=size,
                boxes=_boxes(instances),
                scores=to_array(instances["scores"]),
                labels=instances["labels"].cpu().numpy(),
                truth=None if "truth" in self.dataset_meta else self._sample_truth(sample),
            )
            # As a dict, since MMEngine would take a tuple apart.
            self.results.append(result._asdict())

    def _sample_truth(self, sample: dict[str, Any]) -> Objects:
        parts = []
        for flag, key in enumerate(("gt_instances", "ignored_instances")):
            if "bboxes" in sample.get(key, ()):
                names = np.array(self.dataset_meta["classes"])[sample[key]["labels"].cpu().numpy()]
                polygons = to_polygons(_boxes(sample[key]))
                parts.append(Objects(polygons, names, np.full(len(names), flag)))
        return Objects.join(parts)

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, float]:
        images = [_ImageResult(**result) for result in results]
        raw = _as_detections(images, self.dataset_meta["classes"])
        sizes = np.array([image.size for image in images])
        self.scores = None
        self._keep_predictions(raw, sizes)  # first, so that no later failure costs the inference
        scene_files = self.dataset_meta.get("scenes", {})
        # Images of a dataset that is not tiled may still be named like tiles.
        are_scenes = set(raw.images) <= scene_files.keys()
        merged = raw if are_scenes else merge_detections(raw, sizes, self.merge_iou)
        if self.submission:
            self._submit(self.submission, merged)
        metrics = {} if self.format_only else self._score(merged, images)
        if self.show_dir:
            shown = merged
            if not scene_files or not all(scene_files.values()):  # only the tiles are at hand
                shown = raw
                scene_files = {image.name: image.path for image in images}
            write_pictures(self.show_dir, shown, scene_files, self.show_score_thr, self.overwrite)
            print_log(f"Pictures: {self.show_dir}", "current")
        return metrics

    def _keep_predictions(self, raw: Detections, sizes: np.ndarray) -> None:
        if self.out_dir and self.defer_files:
            self._deferred = raw, sizes
            for name in ("predictions.npz", "pr.png"):  # those of the run before a resume
                (self.out_dir / name).unlink(missing_ok=True)
        elif self.out_dir:
            write_predictions(self.out_dir / "predictions.npz", raw, sizes)
            print_log(f"Raw predictions and scores go to {self.out_dir}", "current")

    def write_deferred(self) -> None:
        """Write the files of the last evaluation that `defer_files` has held back, if any."""
        if self.out_dir and self._deferred:
            write_predictions(self.out_dir / "predictions.npz", *self._deferred)
            if self.scores:
                plot_precision_recall(self.out_dir / "pr.png", self.scores)
        self._deferred = None

    def _submitted_classes(self) -> Sequence[str]:
        classes = [name.lower() for name in self.dataset_meta["classes"]]
        if not self.is_for_server and not set(classes) <= set(dota.CLASSES_BY_VERSION["2.0"]):
            return classes
        return dota_results.server_classes(classes, self.dataset_meta.get("dota_version", "1.0"))

    def _submit(self, path: Path, merged: Detections) -> None:
        if empty := dota_results.write_submission(path, merged, self._submitted_classes()):
            print_log(
                f"No detections of {', '.join(empty)}. The server takes no empty file, so each "
                "has one placeholder row of score 0.",
                "current",
            )
        print_log(f"Submission, checked against the server's rules: {path}", "current")

    def _score(self, merged: Detections, images: Sequence[_ImageResult]) -> dict[str, float]:
        if "truth" in self.dataset_meta:
            known = self.dataset_meta["truth"]
            truth = {scene: known[scene] for scene in merged.images if scene in known}
        else:
            truth = merge_labels({i.name: i.truth for i in images if i.truth is not None})
        subsets = self.dataset_meta.get("subsets", {})
        scores = with_subsets(partial(self._scores, merged), truth, subsets)
        if not scores.mean:
            print_log("These images have no labelled objects, so there is no score.", "current")
            return {}
        self.scores = scores
        self.scenes = list(truth)
        print_log("\n" + report.format_table(scores), "current")
        if self.out_dir:
            report.write_json(self.out_dir / "scores.json", scores)
            if not self.defer_files:
                plot_precision_recall(self.out_dir / "pr.png", scores)
        metrics = self._headlines(scores) | self._scores_by_size(merged, truth)
        for subset, subset_scores in scores.subsets.items():
            headlines = self._headlines(subset_scores)
            metrics |= {f"{key}_{subset}": value for key, value in headlines.items()}
        return metrics

    def _scores(self, merged: Detections, truth: Mapping[str, Objects]) -> Scores:
        return score_detections(merged, truth, self.thresholds)

    def _chosen_aps(self, scores: Scores) -> dict[str, float]:
        return {f"AP{t * 100:g}": scores.mean[ap_key(self.protocol, t)] for t in self.thresholds}

    def _headlines(self, scores: Scores) -> dict[str, float]:
        aps = self._chosen_aps(scores)
        columns = {key: scores.mean[key] for key in report.COLUMNS}
        return {"mAP": float(np.mean(list(aps.values()))), **aps, **columns}

    def _scores_by_size(self, merged: Detections, truth: Mapping[str, Objects]) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for low, high in self.scale_ranges:
            scores = score_detections(merged, truth, self.thresholds, (low, high))
            if scores.mean:
                aps = self._chosen_aps(scores)
                metrics |= {f"{name}_size_{low:g}_{high:g}": ap for name, ap in aps.items()}
        return metrics


@METRICS.register_module()
class COCOBoxMetric(DOTAMetric):
    """Scores horizontal boxes by COCO's rules, and writes what DOTAMetric does.

    `fitness`, 0.1 AP50 + 0.9 AP50:95, is what the paper's recipe picks the best checkpoint by.

    Args:
        max_detections: How many detections of a class count on each scene. By default all do.
    """

    default_prefix = "coco"

    def __init__(self, max_detections: int | None = None, **kwargs: Any) -> None:
        for key in ("iou_thrs", "scale_ranges", "eval_mode"):
            if kwargs.pop(key, None) is not None:
                raise InputError(f"COCO's rules leave no choice of {key}.")
        check_max_detections(max_detections)
        super().__init__(**kwargs)
        self.max_detections = max_detections

    def _scores(self, merged: Detections, truth: Mapping[str, Objects]) -> Scores:
        return score_by_coco(merged, truth, self.max_detections)

    def _headlines(self, scores: Scores) -> dict[str, float]:
        mean = scores.mean
        columns = {key: mean[key] for key in report.COCO_COLUMNS if key in mean}
        return {"fitness": 0.1 * mean["coco_ap50"] + 0.9 * mean["coco_ap50_95"], **columns}


@METRICS.register_module(force=True)
class RotatedCocoMetric(COCOBoxMetric):
    """Scores oriented boxes by COCO's rules, as the radar datasets' papers do.

    It replaces the stock class, which fails when it comes to score, and gives its metrics:
    `bbox_mAP`, `bbox_mAP_50`, `bbox_mAP_75`, and `bbox_mAP_s`, `_m` and `_l` by size.

    Args:
        classwise: Whether each class's AP50:95 is a metric too, as `<class>_precision`.
        outfile_prefix: Writes the detections to `<outfile_prefix>.bbox.json`, as (cx, cy, w, h,
            radians) with the class's number from 0.
    """

    default_prefix = "r_coco"
    stock_class = stock.RotatedCocoMetric
    _STOCK_NAMES = (
        ("bbox_mAP", "coco_ap50_95"),
        ("bbox_mAP_50", "coco_ap50"),
        ("bbox_mAP_75", "coco_ap75"),
        ("bbox_mAP_s", "coco_ap_small"),
        ("bbox_mAP_m", "coco_ap_medium"),
        ("bbox_mAP_l", "coco_ap_large"),
    )

    @classmethod
    def stock_only_feature(cls, arguments: Mapping[str, Any]) -> str | None:
        # Writing results without scoring them is all that the stock class can do.
        ours = argument_names(cls) - {"ann_file", "iou_thrs"}
        is_about_boxes = np.atleast_1d(arguments.get("metric", "bbox")).tolist() == ["bbox"]
        if arguments.get("format_only") and not (set(arguments) <= ours and is_about_boxes):
            return "these options for writing results"
        return None

    def __init__(
        self,
        metric: str | Sequence[str] = "bbox",
        classwise: bool = False,
        outfile_prefix: str | None = None,
        ann_file: None = None,
        backend_args: None = None,
        **kwargs: Any,
    ) -> None:
        if np.atleast_1d(metric).tolist() != ["bbox"]:
            raise InputError(f"RotatedCocoMetric scores boxes: use metric='bbox', not {metric!r}.")
        if ann_file is not None:
            raise InputError(
                "RotatedCocoMetric takes the labels from the dataset: remove ann_file."
            )
        if unknown := kwargs.keys() - argument_names(COCOBoxMetric):
            raise InputError(f"RotatedCocoMetric takes no {min(unknown)}: remove it.")
        super().__init__(**kwargs)
        self.classwise = classwise
        self.results_file = Path(f"{outfile_prefix}.bbox.json") if outfile_prefix else None
        if self.results_file:
            prepare_file(self.results_file, self.overwrite)

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, float]:
        if self.results_file:
            rows = [
                dict(image_id=image["image_id"], bbox=box, score=score, category_id=label)
                for image in results
                for box, score, label in zip(
                    rectangles_to_boxes(to_polygons(image["boxes"])).tolist(),
                    image["scores"].tolist(),
                    image["labels"].tolist(),
                    strict=True,
                )
            ]
            write_text(self.results_file, json.dumps(rows))
        return super().compute_metrics(results)

    def _scores(self, merged: Detections, truth: Mapping[str, Objects]) -> Scores:
        return score_by_coco(merged, truth, self.max_detections, oriented=True)

    def _headlines(self, scores: Scores) -> dict[str, float]:
        metrics = {name: scores.mean[key] for name, key in self._STOCK_NAMES if key in scores.mean}
        if self.classwise:
            for name, values in scores.classes.items():
                metrics[f"{name}_precision"] = values["coco_ap50_95"]
        return metrics
