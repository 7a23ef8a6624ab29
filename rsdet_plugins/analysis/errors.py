"""Pictures of what one model gets wrong, or several side by side."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from rsdet_plugins.analysis import mistakes
from rsdet_plugins.analysis.galleries import Panel, close_up, write_sheet
from rsdet_plugins.errors import InputError
from rsdet_plugins.evaluation.files import read_detections, score_either
from rsdet_plugins.evaluation.plots import literal, plot_lines, save_figure
from rsdet_plugins.evaluation.ranking import STANDARD_THRESHOLDS, Scores, ap_key
from rsdet_plugins.formats.files import write_text
from rsdet_plugins.formats.images import read_image
from rsdet_plugins.formats.records import Detections
from rsdet_plugins.tiling.merging import merge_detections

FORMAT_VERSION = 1
_PICTURES = 12
_COMPARED_SCENES = 4


class Model(NamedTuple):
    """One model's results on whole scenes."""

    name: str
    detections: Detections
    scores: Scores
    review: mistakes.Review

    @classmethod
    def read(cls, name: str, results: Path, meta: Mapping[str, Any], score_thr: float) -> "Model":
        """Read and score stored results. `meta` is what `open_scenes` gives."""
        raw, sizes = read_detections(results)
        detections = (
            raw if set(raw.images) <= meta["scenes"].keys() else merge_detections(raw, sizes)
        )
        if strangers := set(detections.images) - meta["truth"].keys():
            raise InputError(f"{results} has the scene {min(strangers)}, which this split lacks.")
        lower = [name.lower() for name in meta["classes"]]
        if unknown := {name.lower() for name in detections.classes} - set(lower):
            raise InputError(f"{results} has the class {min(unknown)!r}, which the config lacks.")
        labels = np.array([lower.index(name.lower()) for name in detections.classes], int)[
            detections.labels
        ]
        detections = replace(detections, classes=tuple(meta["classes"]), labels=labels)
        truth = meta["truth"]
        return cls(
            name,
            detections,
            score_either(detections, truth),
            mistakes.Review.of(detections, truth, score_thr),
        )


def _ap_against_iou(path: Path, models: Sequence[Model], protocol: str) -> dict[str, float]:
    lines = {}
    slopes = {}
    for model in models:
        aps = np.array([100 * model.scores.mean[ap_key(protocol, t)] for t in STANDARD_THRESHOLDS])
        slopes[model.name] = (aps[5] - aps[0]) / 25
        lines[f"{model.name} (slope {slopes[model.name]:.2f})"] = np.array(STANDARD_THRESHOLDS), aps
    look = dict(xlabel="IoU threshold", ylabel=f"{protocol.upper()} AP, %", ylim=(0, 102))
    title = "AP against IoU; the slope is (AP75 - AP50) / 25"
    plot_lines(path, lines, marker="o", title=title, xticks=STANDARD_THRESHOLDS, **look)
    return slopes


def _precision_recall(path: Path, models: Sequence[Model]) -> None:
    lines = {}
    for model in models:
        rankings = model.scores.rankings
        for name, by_iou in rankings.items():
            for iou in (0.5, 0.75) if len(rankings) == 1 else (0.5,):
                lines[f"{model.name}: {name}, IoU {iou}"] = by_iou[iou].curve()
    look: dict[str, Any] = dict(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.02))
    plot_lines(path, lines, title="Precision and recall", **look)


def _confusion(path: Path, models: Sequence[Model], score_thr: float) -> None:
    names = [*map(literal, models[0].detections.classes), "nothing"]
    side = 3 + 0.35 * len(names)
    figure = Figure((side * len(models) + 1, side + 0.5), layout="constrained")
    for axes, model in zip(figure.subplots(1, len(models), squeeze=False)[0], models, strict=True):
        counts = model.review.confusion()
        shares = (
            counts / np.maximum(counts[:-1].sum(1), 1).take(range(len(names)), mode="clip")[:, None]
        )
        shares[-1] = counts[-1] / np.maximum(counts.sum(0), 1)  # false alarms, of all detections
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(
                column, row, counts[row, column], color=colour, ha="center", va="center", size=9
            )
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Detected as", ylabel="Labelled as", title=literal(model.name))
    figure.suptitle(f"Counts at IoU 0.5, from score {score_thr:g}")
    save_figure(path, figure)


def _ap_by_shape(
    path: Path, models: Sequence[Model], truth: Mapping, protocol: str
) -> dict[str, Any]:
    figure = Figure((11, 4), layout="constrained")
    numbers: dict[str, Any] = {}
    kinds = (
        ("size", mistakes.SIZE_EDGES, "Square root of the area, px"),
        ("aspect", mistakes.ASPECT_EDGES, "Length over width"),
    )
    for axes, (measure, edges, label) in zip(
        figure.subplots(1, 2, sharey=True), kinds, strict=True
    ):
        ranges = [f"{a}+" if np.isinf(b) else f"{a}-{b}" for a, b in pairwise(edges)]
        for index, model in enumerate(models):
            rows = mistakes.ap_by_range(model.detections, truth, measure, edges, f"{protocol}_ap50")
            aps, counts = zip(*rows, strict=True)
            x = np.arange(len(ranges)) + 0.8 * ((index + 0.5) / len(models) - 0.5)
            bars = axes.bar(x, 100 * np.array(aps), 0.8 / len(models), label=literal(model.name))
            axes.bar_label(bars, fmt="%.0f", fontsize="small")
            scored = {name: ap for name, (ap, count) in zip(ranges, rows, strict=True) if count}
            numbers.setdefault(model.name, {})[f"ap50_by_{measure}"] = scored
        axes.set_xticks(
            range(len(ranges)), [f"{r}\nn={n}" for r, n in zip(ranges, counts, strict=True)]
        )
        axes.set(xlabel=label, ylim=(0, 108), xlim=(-0.6, len(ranges) - 0.4))
    figure.axes[0].set_ylabel(f"{protocol.upper()} AP50, %")
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside upper center",
        ncols=len(models),
        frameon=False,
    )
    save_figure(path, figure)
    return numbers


def _scene_panel(
    review: mistakes.Review, scene: int, images: Mapping[str, str], title: str
) -> Panel:
    boxes = {
        "label": review.objects.polygons[review.object_scenes == scene],
        "detection": review.detections.polygons[review.detections.image_ids == scene],
    }
    return Panel(title, read_image(Path(images[review.detections.images[scene]])), boxes)


def _worst(folder: Path, model: Model, images: Mapping[str, str], suffix: str) -> None:
    detections, objects, object_scenes, *_ = review = model.review

    def panel(scene: int, polygon: np.ndarray, text: str) -> Panel:
        _, pixels, boxes = _scene_panel(review, scene, images, "")
        title = f"{detections.images[scene]}: {text}"
        return close_up(title, pixels, polygon, {**boxes, "in question": polygon[None]})

    misses = review.misses()
    alarms = review.false_alarms()
    panels = [
        panel(object_scenes[i], objects.polygons[i], objects.names[i]) for i in misses[:_PICTURES]
    ]
    write_sheet(
        folder / f"misses{suffix}.png", f"{model.name}: the largest of {len(misses)} misses", panels
    )
    panels = [
        panel(
            detections.image_ids[i],
            detections.polygons[i],
            f"{detections.classes[detections.labels[i]]} {detections.scores[i]:.2f}",
        )
        for i in alarms[:_PICTURES]
    ]
    title = f"{model.name}: the surest of {len(alarms)} false alarms"
    write_sheet(folder / f"false_alarms{suffix}.png", title, panels)


def _side_by_side(path: Path, models: Sequence[Model], images: Mapping[str, str]) -> None:
    """A row for each scene: its labels, and then what each model finds."""
    errors = np.array([model.review.errors_by_scene() for model in models])
    scenes = np.argsort(-np.ptp(errors, axis=0), kind="stable")[:_COMPARED_SCENES]
    panels = []
    for scene in scenes:
        name = models[0].review.detections.images[scene]
        _, pixels, boxes = _scene_panel(models[0].review, scene, images, "")
        panels.append(Panel(name, pixels, {"label": boxes["label"]}))
        for model, wrong in zip(models, errors[:, scene], strict=True):
            title = f"{model.name}: {wrong} wrong"
            panels.append(_scene_panel(model.review, scene, images, title))
    write_sheet(path, "The scenes on which the models differ most", panels, len(models) + 1)


def write_analysis(
    folder: Path, models: Sequence[Model], meta: Mapping[str, Any], score_thr: float, protocol: str
) -> dict[str, Any]:
    """Draw all pictures of one model or several into `folder`, and write errors.json.

    Returns each model's numbers as that file holds them. `protocol` is "voc07" or "voc12".
    """
    protocol = "coco" if models[0].scores.is_coco else protocol
    slopes = _ap_against_iou(folder / "ap_iou.png", models, protocol)
    _precision_recall(folder / "pr.png", models)
    _confusion(folder / "confusion.png", models, score_thr)
    numbers = _ap_by_shape(folder / "ap_by_shape.png", models, meta["truth"], protocol)
    for index, model in enumerate(models):
        _worst(folder, model, meta["scenes"], f"_{index + 1}" if len(models) > 1 else "")
        numbers[model.name] |= dict(
            mean=model.scores.mean,
            slope=slopes[model.name],
            misses=len(model.review.misses()),
            false_alarms=len(model.review.false_alarms()),
            confusion=model.review.confusion().tolist(),
        )
    if len(models) > 1:
        _side_by_side(folder / "side_by_side.png", models, meta["scenes"])
    whole = dict(format=FORMAT_VERSION, protocol=protocol, score_thr=score_thr, models=numbers)
    write_text(folder / "errors.json", json.dumps(whole, indent=2) + "\n")
    return numbers
