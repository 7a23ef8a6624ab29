"""Measure a model's cost, or draw its activation maps, its errors or its data."""

import argparse
import json
import textwrap
from pathlib import Path

from rsdet_plugins.cli.run_options import (
    add_cfg_options,
    add_imports,
    add_precision,
    parse_options,
    positive,
)
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import WrittenFiles, prepare_folder, replacing_files, write_text
from rsdet_plugins.notices import hide_stack_warnings
from rsdet_plugins.shipped import shipped_file
from rsdet_plugins.zoo import find_model

_MODEL_LETTERS = "ABCDEF"  # more models would not fit in one picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `rsdet analyze` to its parser."""
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    commands = {}
    for work in (cost, cam, errors, data):
        command = kinds.add_parser(work.__name__, help=work.__doc__, description=work.__doc__)
        add_imports(command)
        command.add_argument(
            "--overwrite", action="store_true", help="also replace files that you made or edited"
        )
        command.set_defaults(work=work)
        commands[work.__name__] = command
    for name in ("errors", "data"):
        commands[name].add_argument("config", help="the config whose dataset this is")
        commands[name].add_argument("--data-root", metavar="DIR")
        commands[name].add_argument("--split", metavar="NAME", help="if not the config's")
    for name in ("cost", "errors", "data"):
        add_cfg_options(commands[name])
    for name in ("cam", "errors", "data"):
        commands[name].add_argument("--out", type=Path, default=f"work_dirs/{name}", metavar="DIR")
    for name in ("cam", "errors"):
        commands[name].add_argument("--score-thr", type=float, default=0.3, metavar="T")

    add = commands["cost"].add_argument
    add("model", help="a config, a checkpoint, a published file or 'bundled'")
    add("--size", type=positive, nargs="+", metavar="PX", help="a side, or width and height")
    add("--image", type=Path, metavar="FILE", help="a real input; default: a generated harbour")
    add("--rule", choices=["full", "thop"], default="full", help="how operations are counted")
    add("--depth", type=positive, default=1, help="levels of modules to list (1)")
    add("--repeats", type=int, default=10, metavar="N", help="timed runs (10); 0 only counts")
    add("--json", type=Path, metavar="FILE", help="write the numbers there")
    add_precision(commands["cost"])
    commands["cam"].add_argument("model", help="a checkpoint, a published file or 'bundled'")
    commands["cam"].add_argument("images", nargs="+", metavar="IMAGE", help="files or folders")
    add = commands["errors"].add_argument
    add(
        "results", type=Path, nargs="+", help="each model's predictions.npz, or Task1 folder or zip"
    )
    add("--names", nargs="+", help="what to call the models")
    add("--protocol", choices=["voc07", "voc12"], default="voc12", help="for oriented boxes")
    commands["data"].add_argument("--samples", type=positive, default=12, metavar="N")


def cost(args: argparse.Namespace) -> None:
    """Parameters, operations and latency of each module."""
    from rsdet_plugins.analysis import cost_report

    if args.size and len(args.size) > 2:
        raise InputError("--size takes a side, or a width and a height.")
    size = (args.size[0], args.size[-1]) if args.size else None
    is_config = Path(args.model).suffix == ".py" or shipped_file(args.model) is not None
    model = args.model if is_config else find_model(args.model)
    with replacing_files([args.json] if args.json else [], args.overwrite):
        subject = cost_report.open_model(
            model, parse_options(args.cfg_options), args.precision or "auto"
        )
        report = cost_report.measure(subject, size, args.image, args.rule, args.depth, args.repeats)
        print(cost_report.format_table(report))
        print("\n".join(textwrap.fill(note, 100) for note in report["notes"]))
        if args.json:
            write_text(args.json, json.dumps(report, indent=2) + "\n")


def cam(args: argparse.Namespace) -> None:
    """Activation maps of the class and box branches on each pyramid level."""
    from rsdet_plugins.analysis.cam import activation_maps, plot_activations
    from rsdet_plugins.engine.devices import pick_device
    from rsdet_plugins.geo.names import scene_names
    from rsdet_plugins.geo.sources import expand_folders, open_scene
    from rsdet_plugins.inference.loading import load_model
    from rsdet_plugins.zoo.card import InputSpec

    model, card = load_model(Path(find_model(args.model)), pick_device(None), "fp32")
    spec = InputSpec.of(card["config"])
    sources = expand_folders(args.images)
    names = scene_names(sources)
    pictures = [args.out / f"{name}.cam.png" for name in names]
    with replacing_files(pictures, args.overwrite):
        for source, name, picture in zip(sources, names, pictures, strict=True):
            with open_scene(source) as scene:
                size = spec.fitted(scene.width, scene.height)
                image = scene.read((0, 0, scene.width, scene.height), size, smooth=False)
            if max(scene.width, scene.height) > 2 * spec.tiling.size:
                print(f"{name} is far larger than the model's images; a crop shows more.")
            plot_activations(picture, name, image, activation_maps(model, image, args.score_thr))


def errors(args: argparse.Namespace) -> None:
    """AP against IoU, PR curves, confusions, AP by size and aspect, and the worst mistakes."""
    from rsdet_plugins.analysis.errors import Model, write_analysis
    from rsdet_plugins.analysis.labelled import open_scenes
    from rsdet_plugins.engine.config import load_config, scores_by_coco
    from rsdet_plugins.engine.fitting import prepare_testing

    names = args.names or [f"Model {letter}" for letter in _MODEL_LETTERS[: len(args.results)]]
    if not len(args.results) == len(set(names)) == len(names) <= len(_MODEL_LETTERS):
        raise InputError(
            f"Give up to {len(_MODEL_LETTERS)} results, and if you name them, a different name for "
            "each."
        )
    for path in args.results:
        if not path.exists() or path.suffix in (".pth", ".safetensors"):
            raise InputError(f"{path}: expected the predictions.npz that `rsdet test` writes.")
    options = parse_options(args.cfg_options)
    cfg = load_config(args.config, options)
    prepare_testing(cfg, None, args.data_root, split=args.split, options=options)
    meta = open_scenes(cfg, "test_dataloader", args.split)
    models = [
        Model.read(n, path, meta, args.score_thr)
        for n, path in zip(names, args.results, strict=True)
    ]
    if any(model.scores.is_coco != scores_by_coco(cfg) for model in models):
        raise InputError("The config and the results must all be horizontal, or all oriented.")
    # The pictures that are written beside the draft come along with it.
    with WrittenFiles(args.out, args.overwrite).replacing(args.out / "errors.json") as draft:
        summaries = write_analysis(draft.parent, models, meta, args.score_thr, args.protocol)
    for name, facts in summaries.items():
        mistakes = f"{facts['misses']} misses, {facts['false_alarms']} false alarms"
        print(f"{name}: slope {facts['slope']:.2f}, {mistakes}")


def data(args: argparse.Namespace) -> None:
    """Sizes, aspects, angles and positions of the labels, and augmented samples."""
    from mmengine.registry import DefaultScope

    from rsdet_plugins.analysis.data import plot_samples, plot_statistics
    from rsdet_plugins.analysis.labelled import open_dataset, open_scenes
    from rsdet_plugins.engine.config import load_config
    from rsdet_plugins.engine.fitting import prepare_training

    options = parse_options(args.cfg_options)
    cfg = load_config(args.config, options)
    prepare_training(cfg, args.data_root, split=args.split, options=options)
    meta = open_scenes(cfg, "train_dataloader", args.split)
    statistics = args.out / "statistics.png"
    samples = args.out / "samples.png"
    with (
        replacing_files([statistics, samples], args.overwrite),
        DefaultScope.overwrite_default_scope(cfg.get("default_scope")),
    ):
        dataset = open_dataset(cfg, "train_dataloader", args.split)
        title = f"{Path(dataset.data_root).resolve().name}, {dataset.split}"
        plot_statistics(statistics, title, meta)
        plot_samples(samples, dataset, args.samples)


def run(args: argparse.Namespace) -> None:
    """Run `rsdet analyze` with its parsed arguments."""
    hide_stack_warnings()
    if "out" in args:
        prepare_folder(args.out)
    args.work(args)
    if "out" in args:
        print(f"The pictures are in {args.out}")
