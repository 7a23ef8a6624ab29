"""What users stored with any version of each format still opens whole, and means the same.

Each folder's make.py wrote its files with that release. They are never to be made again.
"""

import csv
import hashlib
import json
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import logged, rsdet

ARCHIVES = sorted(Path(__file__).parent.glob("version_*/files.tar.xz"))
MADE_IN = "/tmp/rsdet-version-1"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The files in the current folder, as if they had been made there."""
    root = tmp_path.resolve() / "stored"
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            archive.extractall(root, filter="data")
    for path in [*root.rglob("*.json"), *root.rglob("*.py")]:
        if MADE_IN in path.read_text():
            path.write_text(path.read_text().replace(MADE_IN, root.as_posix()))
    monkeypatch.chdir(root)
    return root


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def assert_holds(new, old, tolerance=1e-6):
    """Every value of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        for key in old.keys() - {"format"}:
            assert_holds(new[key], old[key], tolerance)
    elif isinstance(old, list):
        for new_item, old_item in zip(new, old, strict=True):
            assert_holds(new_item, old_item, tolerance)
    else:
        assert new == pytest.approx(old, abs=tolerance)


@pytest.mark.parametrize("model", ["run/epoch_400.pth", "model.safetensors", "model.onnx"])
def test_a_model_finds_what_it_found(stored, model):
    from rsdet_plugins import Detector

    detector = Detector(model, score_thr=0.05, precision="fp32", device="cpu")
    with np.load("scored/predictions.npz") as old:
        for number, tile in enumerate(old["images"]):
            # Only the best box: on flat water, rounding decides among the weaker candidates.
            best = np.where(old["image_ids"] == number, old["scores"], 0).argmax()
            result = detector(f"tiles/images/{tile}.png")
            is_same = np.abs(result.polygons.reshape(-1, 8) - old["polygons"][best]).max(1) < 0.1
            assert result.scores[is_same] == pytest.approx([old["scores"][best]], abs=1e-3)
            assert set(result.class_names) == {"ship"}


def test_a_published_model_has_its_card(stored):
    from rsdet_plugins.engine.publishing import read_card

    card = read_card(Path("model.safetensors"))
    assert (card["format"], list(card["classes"])) == (1, ["ship"])
    assert_holds(card["config"], dict(gsd=0.5, tiling=dict(size=96, gap=32)))


def test_a_runs_config_and_checkpoint_score_the_same(stored):
    assert rsdet("test", "run/config.py", "run/epoch_400.pth", "--work-dir", "again") == 0
    (path,) = Path("again").glob("*/scores.json")
    assert_holds(read_json(path)["mean"], read_json("scored/scores.json")["mean"], 1e-3)


def test_a_run_resumes_with_its_weights_and_keeps_its_metrics(stored):
    old_losses = logged(Path("run"), "loss")
    longer = ("--cfg-options", "train_cfg.max_epochs=401")
    assert rsdet("train", "run/config.py", "--work-dir", "run", "--resume", *longer) == 0
    *kept, new_loss = logged(Path("run"), "loss")
    assert kept == old_losses and logged(Path("run"), "step")[-1] == 401
    assert new_loss < 1.3 * max(old_losses)


def test_rsdb_nets_weights_keep_their_names_and_shapes(stored):
    from support import build_model

    (config,) = Path("sweeps").glob("runs/*/config.py")
    weights = build_model(str(config)).state_dict()
    shapes = {name: list(value.shape) for name, value in weights.items()}
    assert shapes == read_json("rsdb-net_shapes.json")


def test_tiles_are_reused(stored):
    times = {path: path.stat().st_mtime_ns for path in Path("tiles").glob("*/*")}
    assert rsdet("split", "data/val", "tiles", "--size", 96, "--gap", 32) == 0
    assert {path: path.stat().st_mtime_ns for path in Path("tiles").glob("*/*")} == times


def test_tiles_of_version_2_are_known_as_ours_and_stay_the_same(stored):
    """That version notices that its scenes were unpacked anew, and so cuts them again."""

    def contents():
        return {
            path: cv2.imread(str(path)).tobytes() if path.suffix == ".png" else path.read_bytes()
            for path in Path("tiles_2").glob("*/*")
        }

    before = contents()
    assert rsdet("split", "data/val", "tiles_2", "--size", 96, "--gap", 32) == 0
    assert contents() == before and len(before) == 9


def test_predictions_score_the_same(stored):
    assert rsdet("evaluate", "scored/predictions.npz", "data/val/labelTxt", "--json", "a.json") == 0
    assert_holds(read_json("a.json"), read_json("scored/scores.json"))


def test_a_sweeps_run_is_still_finished_and_gives_the_same_table(stored, capsys):
    from mmengine.config import Config

    # Version 1 names a run by this digest of its config, which holds the data's absolute path.
    def digest(root):
        text = json.dumps(Config.fromfile(folder / "planned.py").to_dict(), sort_keys=True)
        return hashlib.sha256(text.replace(stored.as_posix(), root).encode()).hexdigest()[:10]

    (folder,) = Path("sweeps/runs").iterdir()
    assert folder.name.endswith(digest(MADE_IN))
    folder.rename(folder.with_name(folder.name[:-10] + digest(stored.as_posix())))
    Path("sweeps/sweep").rename("old_table")
    command = ("sweep", "sweep.toml", "--data-root", "data", "--work-dir", "sweeps")
    assert rsdet(*command, "--dry-run") == 0
    assert capsys.readouterr().out.startswith("done")
    assert rsdet(*command, "--table-only") == 0
    assert_holds(read_csv("sweeps/sweep/table.csv"), read_csv("old_table/table.csv"))


def test_analyses_give_the_same_numbers(stored):
    words = ("tiny.py", "scored/predictions.npz", "--out", "again", "--score-thr", 0.05)
    assert rsdet("analyze", "errors", *words) == 0
    assert_holds(read_json("again/errors.json"), read_json("errors/errors.json"))
    assert rsdet("analyze", "cost", "model.safetensors", "--repeats", 0, "--json", "a.json") == 0
    for part in ("backbone", "neck", "bbox_head"):
        new, old = (read_json(path)["modules"][part] for path in ("a.json", "cost.json"))
        assert new["parameters"] == old["parameters"] and new.keys() >= old.keys()


@pytest.mark.parametrize("scene", ["map", "plain"])
@pytest.mark.parametrize("folder", ["ships", "ships_2"])
def test_a_scenes_record_gives_the_same_geojson_and_csv(stored, folder, scene):
    from rsdet_plugins.outputs.out_folder import OutFolder

    result = OutFolder(Path(folder)).recall(scene).result
    result.save("a.geojson")
    result.save("a.csv")
    assert_holds(read_json("a.geojson"), read_json(f"{folder}/{scene}.geojson"))
    assert_holds(read_csv("a.csv"), read_csv(f"{folder}/{scene}.csv"))


def test_a_folder_of_predictions_takes_more_scenes_and_keeps_the_old_ones(stored):
    old_coco, old_rows = read_json("ships/coco.json"), Path("ships/Task1_ship.txt").read_text()
    Path("scenes/plain.png").rename("scenes/third.png")
    words = ("--model", "model.safetensors", "--score-thr", 0.05, "--precision", "fp32")
    words += ("--out", "ships", "--format", "geojson,csv,dota,coco")
    assert rsdet("predict", "scenes/third.png", *words) == 0
    coco = read_json("ships/coco.json")
    assert_holds(coco["images"][:-1], old_coco["images"])
    assert_holds(coco["annotations"][: len(old_coco["annotations"])], old_coco["annotations"])
    assert Path("ships/Task1_ship.txt").read_text().startswith(old_rows)
    assert rsdet("predict", "scenes/map.tif", *words) == 0


def test_files_that_a_user_edited_under_version_1_are_not_taken_for_ours(stored):
    from rsdet_plugins.formats.files import WrittenFiles
    from rsdet_plugins.outputs.out_folder import OutFolder

    edited = [Path("ships", name) for name in ("map.csv", "plain.geojson", "Task1_ship.txt")]
    for path in edited:
        path.write_text(path.read_text().replace("0.2", "0.9", 1))
    OutFolder(Path("ships"))
    for path in Path("ships").glob("[!.]*"):
        assert WrittenFiles(Path("ships")).is_ours(path) == (path not in edited)
