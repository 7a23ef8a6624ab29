"""Writes a dataset's tiles to a folder in DOTA's layout, redoing only the scenes that changed."""

import hashlib
import json
import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from filelock import FileLock

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats import dota
from rsdet_plugins.formats.files import (
    content_digest,
    find_child,
    fingerprint,
    is_stray,
    parsing,
    prepare_folder,
    written_whole,
)
from rsdet_plugins.formats.folders import Part, SplitFolder
from rsdet_plugins.formats.gdal import open_raster
from rsdet_plugins.formats.images import source_files
from rsdet_plugins.formats.records import Objects
from rsdet_plugins.formats.splits import UNSPLIT, DatasetFolder, Sample, Samples
from rsdet_plugins.geo.resolution import sample_gsd
from rsdet_plugins.tiling.cache import report_lost_objects, write_tiles
from rsdet_plugins.tiling.cutting import cut_labels
from rsdet_plugins.tiling.grid import Tiling, is_tile_name, locate_tile
from rsdet_plugins.tiling.parallel import in_parallel
from rsdet_plugins.tiling.verifying import pixels_key

logger = logging.getLogger("rsdet")

FORMAT_VERSION = 2
MANIFEST = "tiles.json"
_MAX_SAVES = 200  # of the manifest in one run, so that many small scenes are not slowed by it


class SceneRecord(TypedDict):
    """One scene's entry in tiles.json."""

    tiles: list[str]
    oversized: int
    outside: int
    labels: NotRequired[dict[str, str]]  # a digest of each label file, as it was written
    fingerprint: list[int]  # of all that decides the tiles; empty until they are all written


class Manifest(TypedDict):
    """What tiles.json holds."""

    format: int
    settings: dict[str, Any]
    finished: bool
    scenes: dict[str, SceneRecord]


def _read_manifest(folder: Path) -> Manifest:
    with parsing(folder / MANIFEST, "a record of tiles"):
        stored = json.loads((folder / MANIFEST).read_bytes())
        if stored["format"] > FORMAT_VERSION:
            raise InputError(f"{folder} was tiled by a newer rsdet. Upgrade rsdet.")
        return Manifest(
            format=stored["format"],
            settings=stored["settings"],
            finished=stored["finished"],
            scenes=stored["scenes"],
        )


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    with written_whole(folder / MANIFEST) as draft:
        draft.write_text(json.dumps(manifest))


def check_finished(folder: Path) -> None:
    """Refuse a folder of tiles whose writing was interrupted."""
    if (folder / MANIFEST).exists() and not _read_manifest(folder)["finished"]:
        raise InputError(f"{folder}: tiling was interrupted. Run the same `rsdet split` again.")


def are_tiles(samples: Samples) -> bool:
    """Return whether these images are named as tiles. A mixture with whole scenes is refused."""
    tiles = [name for name in samples if is_tile_name(name)]
    if 0 < len(tiles) < len(samples):
        scene = next(name for name in samples if not is_tile_name(name))
        raise InputError(
            f"{samples[scene].image.parent.parent} mixes tiles ({tiles[0]}) and scenes ({scene}). "
            "Part them."
        )
    return bool(tiles)


def _attach_scene_labels(open_split: Callable[[], Samples], folder: Path | None) -> Samples:
    samples = open_split()
    if not are_tiles(samples):
        return samples

    @cache
    def label_files(split: Path) -> dict[str, Path]:
        check_finished(split)
        labels = folder or find_child(split, dota.SCENE_LABELS)
        files = dota.label_files(labels) if labels else {}
        return {stem.lower(): path for stem, path in files.items()}

    for name, sample in samples.items():
        scene = locate_tile(sample.image.stem).scene
        path = label_files(sample.image.parent.parent).get(scene.lower())
        if folder and path is None:
            raise InputError(f"{folder} has no labels of the scene {scene}.")
        samples[name] = sample._replace(scene_label_file=path)
    return samples


def with_scene_labels(dataset: DatasetFolder, folder: Path | None = None) -> DatasetFolder:
    """Give each tile of a tiled DOTA dataset its scene's label file, where there is one.

    That is in `folder`, or else where `split_dataset` has put it.
    """
    splits = {
        name: partial(_attach_scene_labels, open_split, folder)
        for name, open_split in dataset.splits.items()
    }
    return replace(dataset, splits=splits)


def _open_manifest(source: Path, target: Path, tiling: Tiling) -> Manifest:
    settings = {"source": str(source.resolve()), **asdict(tiling)}
    if not (target / MANIFEST).exists():
        if not all(is_stray(path.name) for path in target.iterdir()):
            raise InputError(f"{target} is not empty. Name a new folder for the tiles.")
        return Manifest(format=FORMAT_VERSION, settings=settings, finished=False, scenes={})
    manifest = _read_manifest(target)
    if manifest["settings"] != settings:
        raise InputError(f"{target} holds other tiles ({manifest['settings']}). Name a new folder.")
    return manifest


def _fingerprint(sample: Sample) -> list[int]:
    digest = hashlib.sha256(pixels_key(sample.image).encode())
    if sample.read_objects:
        digest.update(b"labelled" + (sample.label_file.read_bytes() if sample.label_file else b""))
    return [int.from_bytes(digest.digest()[:6])]


def _upgrade(manifest: Manifest, samples: Samples) -> None:
    """Format 1 went by sizes and dates. Its tiles still hold where they needed no stretch."""
    manifest["format"] = FORMAT_VERSION
    manifest["finished"] = False
    for scene in manifest["scenes"].keys() & samples.keys():
        record = manifest["scenes"][scene]
        image, label_file = samples[scene].image, samples[scene].label_file
        if record["fingerprint"] == fingerprint(*source_files(image), label_file):
            with open_raster(image.absolute(), str(image)) as file:
                if file.dataset.dtypes in (("uint8",), ("uint8",) * 3):
                    record["fingerprint"] = _fingerprint(samples[scene])


def _tile_scene(
    scene: str, sample: Sample, objects: Objects | None, target: Path, tiling: Tiling
) -> SceneRecord:
    source_print = _fingerprint(sample)
    windows = write_tiles(scene, sample.image, target / "images", tiling)
    names = [window.tile_name(scene) for window in windows]
    oversized = outside = 0
    label_files = []
    if objects is not None:
        by_tile, oversized, outside = cut_labels(objects, windows)
        label_files = [f"annfiles/{name}.txt" for name in names]
        for file, tile_objects in zip(label_files, by_tile, strict=True):
            dota.write_labels(target / file, tile_objects)
        label_files.append(f"{dota.SCENE_LABELS}/{scene}.txt")
        dota.write_labels(target / label_files[-1], objects, sample_gsd(sample))
    digests = {file: content_digest(target / file)[:16] for file in label_files}
    return SceneRecord(
        tiles=names, oversized=oversized, outside=outside, labels=digests, fingerprint=source_print
    )


def _check_unedited(record: SceneRecord, target: Path) -> None:
    for file, digest in record.get("labels", {}).items():
        path = target / file
        if path.is_file() and content_digest(path)[:16] != digest:
            raise InputError(
                f"{path} has been changed since rsdet wrote it, and its scene is to be tiled again "
                "or removed. Move it away, or pass --overwrite."
            )


def _remove_scenes(scenes: Collection[str], target: Path) -> None:
    """By their files' names, since a run that was killed has not listed its last tiles."""
    for path in (*target.glob("images/*.png"), *target.glob("annfiles/*.txt")):
        if is_tile_name(path.stem) and locate_tile(path.stem).scene in scenes:
            path.unlink()
    for path in target.glob(f"{dota.SCENE_LABELS}/*.txt"):
        if path.stem in scenes:
            path.unlink()


def _current_scenes(records: Mapping[str, SceneRecord], samples: Samples, target: Path) -> set[str]:
    present = {path.relative_to(target).as_posix() for path in target.glob("*/*")}

    def is_current(scene: str, sample: Sample) -> bool:
        tiles = records[scene]["tiles"]
        files = [f"images/{name}.png" for name in tiles]
        if sample.read_objects:
            files += [f"annfiles/{name}.txt" for name in tiles]
            files.append(f"{dota.SCENE_LABELS}/{scene}.txt")
        return records[scene]["fingerprint"] == _fingerprint(sample) and present.issuperset(files)

    return {
        name for name, sample in samples.items() if name in records and is_current(name, sample)
    }


def split_scenes(
    source: Path, samples: Samples, target: Path, tiling: Tiling, overwrite: bool = False
) -> None:
    """Bring `target` up to date with the `samples` of the split in the folder `source`."""
    prepare_folder(target)
    with FileLock(target / ".lock"):
        manifest = _open_manifest(source, target, tiling)
        if manifest["format"] == 1:
            _upgrade(manifest, samples)
        records = manifest["scenes"]
        current = _current_scenes(records, samples, target)
        # Reading every label first finds a bad line before the slow part.
        to_cut = {
            scene: sample.read_objects() if sample.read_objects else None
            for scene, sample in samples.items()
            if scene not in current
        }
        stale = records.keys() - current
        for scene in () if overwrite else stale:
            _check_unedited(records[scene], target)
        if to_cut or stale or not manifest["finished"]:
            logger.info(f"Tiling {len(to_cut)} scenes of {source}")
            # Named before any file is written, so that the next run can clear up after this one.
            for scene in (*stale, *to_cut):
                records[scene] = SceneRecord(tiles=[], oversized=0, outside=0, fingerprint=[])
            manifest["finished"] = False
            _write_manifest(target, manifest)
            _remove_scenes(stale, target)
            for scene in stale - samples.keys():
                del records[scene]
            _cut_scenes(samples, to_cut, target, tiling, manifest)
    tile_count = sum(len(record["tiles"]) for record in records.values())
    logger.info(f"{len(records)} scenes are in {tile_count} tiles at {target}")
    report_lost_objects(
        oversized={scene: record["oversized"] for scene, record in records.items()},
        outside={scene: record["outside"] for scene, record in records.items()},
    )


def _cut_scenes(
    samples: Samples,
    to_cut: Mapping[str, Objects | None],
    target: Path,
    tiling: Tiling,
    manifest: Manifest,
) -> None:
    (target / "images").mkdir(exist_ok=True)
    if any(objects is not None for objects in to_cut.values()):
        (target / "annfiles").mkdir(exist_ok=True)
        (target / dota.SCENE_LABELS).mkdir(exist_ok=True)

    def tile(scene: str) -> SceneRecord:
        return _tile_scene(scene, samples[scene], to_cut[scene], target, tiling)

    save_interval = 1 + len(to_cut) // _MAX_SAVES
    try:
        # The largest first, so that no thread is left alone with a long one at the end.
        scenes = sorted(to_cut, key=lambda scene: -samples[scene].image.stat().st_size)
        results = in_parallel(tile, scenes, f"Tiling {target.name}")
        for count, (scene, record) in enumerate(results, 1):
            manifest["scenes"][scene] = record
            if count % save_interval == 0:
                _write_manifest(target, manifest)
        manifest["finished"] = True
    finally:
        _write_manifest(target, manifest)


def split_dataset(source: Path, target: Path, tiling: Tiling, overwrite: bool = False) -> None:
    """Tile each split of `source`, a dataset in DOTA's layout, into the same layout at `target`.

    Label files there that a user has edited are replaced only with `overwrite`.
    """
    folders = dota.find_splits(source, dota.choose_version(source))
    if not folders:  # the images lie in `source` itself
        folders = {UNSPLIT: SplitFolder(source, [Part(source, dota.find_label_folder(source))])}
    splits = {name: dota.open_split(folder) for name, folder in folders.items()}
    if all(map(are_tiles, splits.values())):
        raise InputError(f"{source} is tiled already.")
    for name, folder in folders.items():
        if are_tiles(splits[name]):
            logger.info(f"{folder.path} is tiled already; skipped.")
            continue
        subfolder = folder.path.name if folder.path.parent == source else name
        split_scenes(folder.path, splits[name], target / subfolder, tiling, overwrite)
