"""Models by name, their cards, and what they say of scenes that they are not for."""

import argparse
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from support import build_model, detections

from rsdet_plugins import Detector
from rsdet_plugins.cli import models
from rsdet_plugins.compat.checkpoint_io import read_checkpoint
from rsdet_plugins.engine.config import load_config
from rsdet_plugins.engine.publishing import read_card
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.dota import read_labels
from rsdet_plugins.geo.sources import open_scene
from rsdet_plugins.geometry.overlap import polygon_overlaps
from rsdet_plugins.zoo import MODELS, find_model
from rsdet_plugins.zoo.card import ModelCard
from rsdet_plugins.zoo.catalogue import describe_range
from rsdet_plugins.zoo.notices import range_notices
from rsdet_plugins.zoo.ship_sizes import without_impossible_ships


def card(**config):
    pipeline = [dict(type="mmdet.Resize", scale=(512, 512), keep_ratio=True)]
    return ModelCard.of(dict(classes=["ship"], config=dict(config, test_pipeline=pipeline)))


@pytest.mark.parametrize("name", MODELS)
def test_a_shipped_file_is_small_and_is_what_its_entry_and_its_config_say(name):
    entry, stored, cfg = MODELS[name], read_card(Path(find_model(name))), load_config(name)
    own = ModelCard.of(stored)
    assert entry.path.stat().st_size <= 10**7
    assert (own.imagery or "optical") == entry.imagery
    assert describe_range(own.gsd_range) == describe_range(entry.gsd_range)
    assert stored["config"].get("prediction") == cfg.get("prediction")
    assert stored["config"]["model"]["neck"] == cfg.model.neck


@pytest.mark.parametrize(
    ("config", "name"),
    [*zip(MODELS, MODELS, strict=True), ("ships_finetune", "ships")],
)
def test_a_shipped_file_fills_the_whole_model_of_its_configs(config, name):
    stored = read_checkpoint(find_model(name))["state_dict"]
    wanted = build_model(config).state_dict()
    assert {k: v.shape for k, v in stored.items()} == {k: v.shape for k, v in wanted.items()}


@pytest.mark.slow
def test_the_default_model_finds_the_boats_of_a_full_marina(real_data):
    scene, labels = (
        next((real_data / "dota/val" / part).glob("P0706.*")) for part in ("images", "labelTxt")
    )
    objects = read_labels(labels)
    ships = objects.polygons[objects.names == "ship"]
    is_match = polygon_overlaps(ships, Detector()(scene).polygons.reshape(-1, 8)) >= 0.5
    assert is_match.any(1).mean() >= 0.95 and is_match.any(0).mean() >= 0.9


def test_bundled_is_still_the_first_releases_weights():
    digest = hashlib.sha256(Path(find_model("bundled")).read_bytes()).hexdigest()
    assert digest.startswith("b3f48fb19405e77a") and find_model("ships-nano") == find_model(
        "bundled"
    )


def test_the_list_and_the_cards_are_printed(capsys):
    models.run(argparse.Namespace(name=None))
    listed = " ".join(capsys.readouterr().out.split())
    assert listed.count("(the default)") == 1
    for name, entry in MODELS.items():
        assert name in listed and entry.scores[0] in listed
        assert describe_range(entry.gsd_range) in listed
        models.run(argparse.Namespace(name=name))
        shown = capsys.readouterr().out
        assert all(title in shown for title in ("Data", "Credit", "Terms", f"train {name} "))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(imagry="radar"), "no setting 'imagry'"),
        (dict(imagery="sonar"), "optical or radar"),
        (dict(gsd_range=(10, 1)), "finest and the coarsest"),
        (dict(score_thr=50), "from 0 to 1"),
        (dict(pyramid=dict(windows=3)), "no setting 'windows'"),
        (dict(pyramid=dict(overlap=900)), "half of that"),
        (dict(pyramid=dict(step=1)), "at least 1.2"),
        (dict(pyramid=dict(lengths=(4, 3, 2, 1))), "rising"),
    ],
)
def test_a_mistake_in_a_card_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        card(prediction=settings)


def notices(model, pixels, gsd=None):
    with open_scene(pixels.astype(np.uint8)) as scene:
        return " ".join(range_notices(model, "mine", scene, "harbour", gsd))


BLUE_SEA = np.random.default_rng(0).normal([30, 60, 90], 2, (200, 200, 3))
SPECKLE = np.random.default_rng(0).rayleigh(30, (200, 200))


def test_only_a_scene_outside_the_range_gets_a_notice():
    trained_at_8 = card(gsd=8, image_side=128)
    assert notices(trained_at_8, BLUE_SEA, 8.7) == notices(trained_at_8, BLUE_SEA) == ""
    assert notices(trained_at_8, BLUE_SEA, 60) == (
        "harbour has 60 m a pixel, which is too coarse for the model mine (up to 24 m a pixel). "
        "No shipped model fits it."
    )
    drone = card(prediction=dict(gsd_range=(0.02, 0.2)))
    assert notices(drone, BLUE_SEA, 0.21) == ""
    assert "finer than" in notices(drone, BLUE_SEA, 0.01)
    assert "The shipped model ships" in notices(drone, BLUE_SEA, 1)


def test_radar_and_optical_scenes_are_told_apart():
    optical, radar = (card(prediction=dict(imagery=kind)) for kind in ("optical", "radar"))
    assert "harbour looks like radar" in notices(optical, SPECKLE)
    assert "harbour looks like optical" in notices(radar, BLUE_SEA)
    assert notices(optical, BLUE_SEA) == notices(optical, BLUE_SEA[..., 1]) == ""
    assert notices(radar, SPECKLE) == notices(radar, 0 * SPECKLE) == ""


def test_only_ships_have_impossible_sizes():
    sizes = [(45, 6), (6, 47), (40, 30), (0.1, 0.1)]
    boxes = [((99, 99, *size, 1), 0.9, label) for label in range(3) for size in sizes]
    given = detections({"a": boxes}, ["Oil Tanker", "fishing-boat", "harbor"])
    kept = without_impossible_ships(given, gsd=10)
    assert (kept.polygons == given.polygons[[0, 4, 8, 9, 10, 11]]).all()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local stand-in for the Hub's HTTP interface. Yields the paths that it is asked for."""
    from huggingface_hub import constants

    commit, asked = "a" * 40, []
    repos = {
        "lab/one": {"boats.safetensors": b"boats", "run.py": b"code"},
        "lab/two": {"a.safetensors": b"first", "b.safetensors": b"second"},
        "lab/none": {"README.md": b"empty"},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            owner, name, kind, *rest = self.path.removeprefix("/api/models").split("/")[1:]
            files = repos.get(f"{owner}/{name}")
            body = b""
            if files and kind == "resolve":
                body = files[rest[-1]]
            elif files and kind == "tree":
                entries = [
                    dict(type="file", path=k, size=len(v), oid="0") for k, v in files.items()
                ]
                body = json.dumps(entries).encode()
            elif files:
                siblings = [dict(rfilename=file) for file in files]
                body = json.dumps(
                    dict(id=f"{owner}/{name}", sha=commit, siblings=siblings)
                ).encode()
            self.send_response(200 if files else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.chdir(tmp_path)
    yield asked
    server.shutdown()
    server.server_close()


def test_a_repository_gives_its_model_and_nothing_else_and_then_works_offline(hub, monkeypatch):
    path = Path(find_model("lab/one"))
    assert (path.name, path.read_bytes()) == ("boats.safetensors", b"boats")
    assert not any("run.py" in asked for asked in hub)
    assert Path(find_model("hf://lab/two@v2/b.safetensors")).read_bytes() == b"second"
    assert any(asked.startswith("/api/models/lab/two/revision/v2") for asked in hub)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert find_model("lab/one") == str(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/two", "hf://lab/two/a.safetensors"),
        ("lab/none", "has no file"),
        ("lab/typo", "Hugging Face does not give"),
        ("hf://lab/one/run.py", "FILE.safetensors"),
    ],
)
def test_a_repository_without_one_model_is_refused(hub, name, message):
    with pytest.raises(InputError, match=message):
        find_model(name)


def test_what_may_be_a_path_is_never_sent_to_the_hub(hub, tmp_path):
    (tmp_path / "runs").mkdir()
    for name in ("runs/best", "gone/epoch_3.pth", "./lab/one", "a/b/c", "/lab/one", "typo"):
        assert find_model(name) == name
    assert hub == []
