"""Whole commands in processes of their own: under torchrun, and on a terminal."""

import argparse
import json
import os
import pty
import re
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from support import NARROW, logged, short_run, write_scene
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rsdet_plugins.cli import run_command
from rsdet_plugins.engine.hooks.records import read_metrics
from rsdet_plugins.formats.predictions import read_predictions

pytestmark = pytest.mark.slow

NOTE_EACH_CUT = """
from pathlib import Path
from rsdet_plugins.tiling import cache

def write_tiles(scene, *args, write=cache.write_tiles):
    with Path(__file__).with_name("cuts.txt").open("a") as notes:
        notes.write(scene + " ")
    return write(scene, *args)

cache.write_tiles = write_tiles
"""


def start(words, processes=1, **streams):
    launcher = []
    if processes > 1:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = ["--master-addr", "127.0.0.1", "--master-port", probe.getsockname()[1]]
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node", processes, *address]
    command = map(str, [sys.executable, *launcher, "-m", "rsdet_plugins", *words])
    cpu = dict(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    environment = {**os.environ, **cpu, "TERM": "xterm", "COLUMNS": "120"}
    streams = streams or dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return subprocess.Popen(list(command), env=environment, text=True, **streams)


def finish(process):
    try:
        output = process.communicate(timeout=300)[0]
    finally:
        process.terminate()
    return process.returncode, output


def test_two_processes_train_stop_resume_and_score_as_one(harbours, tmp_path):
    data, work = shutil.copytree(harbours, tmp_path / "data"), tmp_path / "run"
    for index in range(8):  # so many that a process, or both, gets a batch without ships
        write_scene(data / "train", f"water{index}.png", label="", size=(70 + index, 70))
    write_scene(data / "test", "odd.png")  # nine tiles, which two processes cannot share evenly
    options = ["train_dataloader.dataset.filter_cfg=None", "train_dataloader.batch_size=1"]
    (tmp_path / "note_cuts.py").write_text(NOTE_EACH_CUT)
    flags = ("--split", "train", "--val-split", "test", "--resume")
    flags += ("--import", tmp_path / "note_cuts.py")
    train = short_run(data, work, *flags, epochs=4, options=options)

    first = start(train, 2)
    while first.poll() is None and len(read_metrics(work / "metrics.jsonl")) < 2:
        time.sleep(0.02)
    first.terminate()
    code, output = finish(first)
    assert code != 0
    assert "Stopped, with progress saved" in output
    assert output.count("9 scenes are in") == 1  # only the first process speaks
    code, output = finish(start(train, 2))
    assert code == 0, output
    assert "resumed epoch" in output
    assert "Warning" not in output
    assert len(logged(work, "loss")) == 4 * 6
    # One process cut each scene, once, and the resumed run cut none.
    scenes = [path.stem for split in ("train", "test") for path in data.glob(f"{split}/images/*")]
    assert sorted((tmp_path / "cuts.txt").read_text().split()) == sorted(scenes)

    results = []
    for processes in (1, 2):
        out = tmp_path / str(processes)
        test = ("test", NARROW, work / "epoch_4.pth", "--data-root", data, "--work-dir", out)
        code, output = finish(start([*test, "--submission", out / "a.zip"], processes))
        assert code == 0, output
        raw, _ = read_predictions(next(out.glob("*/predictions.npz")))
        results.append((vars(raw), json.loads(next(out.glob("*/scores.json")).read_text())))
    np.testing.assert_equal(*results)
    assert len(set(raw.images)) == len(raw.images) == 9
    assert len(raw) > 0
    assert logged(work, "dota/voc12_ap50")[-1] == results[0][1]["mean"]["voc12_ap50"]


def test_plain_quiet_lines_and_tensorboard(harbours, tmp_path):
    code, output = finish(start(short_run(harbours, tmp_path, "--tensorboard", epochs=1)))
    assert code == 0
    assert re.search(r"\[1\]\[4/4\].* eta: .* time: .* loss: ", output)
    assert not re.search("warn|OneDL|\x1b", output, re.IGNORECASE)
    assert len(output.splitlines()) < 12
    events = EventAccumulator(str(next(tmp_path.glob("*/vis_data")))).Reload()
    assert events.Scalars("loss")[0].value == pytest.approx(np.mean(logged(tmp_path, "loss")))
    assert len(list(tmp_path.glob("samples/*.jpg"))) == 4


def test_terminal_gets_a_progress_bar(harbours, tmp_path):
    reader, terminal = pty.openpty()
    words = short_run(harbours, tmp_path, "--val-split", "test")
    process = start(words, stdout=terminal, stderr=terminal)
    os.close(terminal)
    screen = b""
    with pytest.raises(OSError), os.fdopen(reader, "rb", 0) as output:  # when the terminal closes
        while chunk := output.read(4096):
            screen += chunk
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen.decode())
    assert process.wait() == 0
    assert re.search(r"Epoch 2/2 .* \d/8 loss \d\.\d+, [\d.]+ images/s \d:\d\d:\d\d left", text)
    assert "VOC07 AP50" in text
    assert " eta: " not in text


def test_a_command_leaves_the_process_group_that_it_joined():
    def join(_):
        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
        )

    assert run_command(argparse.Namespace(run=join, runs_a_model=False)) == 0
    assert not torch.distributed.is_initialized()
