import zipfile

import numpy as np
import pytest
from support import A, B, detections

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats import dota, predictions
from rsdet_plugins.formats.dota_results import check_submission, read_results, write_submission

ROW = "P1 0.5 0 0 4 0 4 2 0 2"


def test_submission_keeps_the_order_of_scores_and_has_no_empty_file(tmp_path):
    scores = np.float32([0.99999994, 0.9999999, 0.904, 0.896, 0.004, 1e-7])
    path = tmp_path / "out.zip"
    empty = write_submission(path, detections({"P0": [], "P1": [(A, s) for s in scores]}))
    assert set(empty) == set(dota.CLASSES) - {"ship"}
    with zipfile.ZipFile(path) as archive:
        assert len(archive.namelist()) == 15
        assert archive.read("Task1_plane.txt").split()[:2] == [b"P0", b"0"]
        rows = [line.split(" ") for line in archive.read("Task1_ship.txt").decode().splitlines()]
    assert np.float32([row[1] for row in rows]).tolist() == scores.tolist()
    assert {len(row) for row in rows} == {10}


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        (detections({"my scene": [(A, 1)]}), "remove its spaces"),
        (detections({"P1": [(A, 1)]}, ["nimitz"]), "no class nimitz"),
        (detections({"P1": [(A, np.nan)]}), "finite"),
    ],
)
def test_refused_submission_leaves_the_old_file(tmp_path, found, cause):
    (tmp_path / "out.zip").write_text("old")
    with pytest.raises(InputError, match=cause):
        write_submission(tmp_path / "out.zip", found)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "members",
    [
        {"Task1_ship.txt": ""},
        {"Task1_ship.txt": f"{ROW}\n\n{ROW}\n"},
        {"Task1_ship.txt": ROW.replace(" ", "  ")},
        {"Task1_ship.txt": f"my {ROW}"},
        {"results/Task1_ship.txt": ROW},
        {},
    ],
)
def test_check_rejects_what_the_server_would(tmp_path, members):
    with zipfile.ZipFile(tmp_path / "out.zip", "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    with pytest.raises(InputError):
        check_submission(tmp_path / "out.zip", ["ship"])


def test_official_example_passes(real_data):
    example = real_data / "dota/results/submission_format/example_task1.zip"
    check_submission(example)
    assert set(read_results(example).classes) == set(dota.CLASSES)


def test_results_as_people_save_them(tmp_path):
    with zipfile.ZipFile(tmp_path / "r.zip", "w") as archive:
        archive.writestr("run/TASK1_Ship.TXT", f"\ufeff{ROW} \r\n\r\n" + ROW.replace(" ", "\t"))
        archive.writestr("__MACOSX/run/._Task1_ship.txt", b"\xff")
    found = read_results(tmp_path / "r.zip")
    assert (found.images, found.classes, found.scores.tolist()) == (("P1",), ("ship",), [0.5, 0.5])


def test_bad_result_line_is_named(tmp_path):
    (tmp_path / "Task1_ship.txt").write_text(f"{ROW}\nP1 0.5 1 2 3 4\n")
    with pytest.raises(InputError, match=r"Task1_ship\.txt, line 2: .* got 6 fields"):
        read_results(tmp_path)


def test_raw_predictions_come_back_whole(tmp_path, monkeypatch):
    path, found = tmp_path / "p.npz", detections({"港 1": [(A, 1 / 3), (B, 0.1)], "P2": []})
    predictions.write_predictions(path, found, np.array([[9, 8], [7, 6]]))
    loaded, sizes = predictions.read_predictions(path)
    np.testing.assert_equal(vars(loaded), vars(found))
    assert sizes.tolist() == [[9, 8], [7, 6]]
    monkeypatch.setattr(predictions, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="newer rsdet"):
        predictions.read_predictions(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        predictions.read_predictions(path)


def test_predictions_that_do_not_state_their_kind_of_box_are_oriented(tmp_path):
    columns = dict(image_ids=[0], labels=[0], scores=[0.5], polygons=[range(8)])
    names = dict(images=["P1"], classes=["ship"], image_sizes=[[9, 8]])
    np.savez(tmp_path / "a.npz", format=1, **names, **columns)
    found, _ = predictions.read_predictions(tmp_path / "a.npz")
    assert (found.scores.tolist(), found.horizontal) == ([0.5], False)
