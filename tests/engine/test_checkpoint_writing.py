"""Checkpoints are written beside training, and resumed schedules follow the run's new length."""

import multiprocessing
import os
import signal
import threading
import time

import pytest
import torch
from mmengine.config import Config
from mmengine.evaluator import BaseMetric
from mmengine.hooks import CheckpointHook
from mmengine.model import BaseModel
from mmengine.registry import DATASETS, HOOKS, METRICS, MODELS
from mmengine.runner import Runner as StockRunner

from rsdet_plugins.compat.checkpoint_io import read_checkpoint
from rsdet_plugins.engine import checkpoint_writer
from rsdet_plugins.engine.runner import Runner
from rsdet_plugins.errors import InputError, StoppedBySignal


@MODELS.register_module()
class Counting(BaseModel):
    """Its gradient is always -1, so its weight is the sum of the learning rates so far."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen = []

    def forward(self, inputs, mode):
        self.seen += inputs
        return dict(loss=-self.weight.sum()) if mode == "loss" else [{}]


@DATASETS.register_module()
class Numbers:
    metainfo = dict(classes=["ship"])  # noqa: RUF012

    def __init__(self):
        self.loaded = 0

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.loaded += 1
        return dict(inputs=index)


@METRICS.register_module()
class Scripted(BaseMetric):
    default_prefix = "given"

    def __init__(self, scores):
        super().__init__()
        self.scores = iter(scores)

    def process(self, data_batch, data_samples):
        self.results.append(0)

    def compute_metrics(self, results):
        return dict(mAP=next(self.scores))


@pytest.fixture(autouse=True)
def quick_runner(monkeypatch):
    """Describing the machine and formatting the config take longer than these runs."""
    monkeypatch.setattr(StockRunner, "_log_env", lambda *_: None)
    monkeypatch.setattr(Config, "pretty_text", "")


def toy_runner(work, epochs=2, runner_type=Runner, scores=(), checkpoint=(), **settings):
    loader = dict(dataset=dict(type="Numbers"), sampler=dict(type="DefaultSampler"), batch_size=1)
    cfg = dict(
        model=dict(type="Counting"),
        work_dir=str(work),
        train_dataloader=loader,
        train_cfg=dict(by_epoch=True, max_epochs=epochs),
        optim_wrapper=dict(optimizer=dict(type="SGD", lr=1)),
        default_hooks=dict(
            checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=1) | dict(checkpoint),
            checkpoint_format=dict(type="CheckpointFormatHook"),
        ),
        randomness=dict(seed=0),
        experiment_name=str(time.time_ns()),
    )
    if runner_type is Runner:
        cfg["env_cfg"] = dict(device="cpu")
    if scores:
        cfg |= dict(
            val_dataloader=loader, val_cfg={}, val_evaluator=dict(type="Scripted", scores=scores)
        )
    return runner_type.from_cfg(Config(cfg | settings))


def names(work):
    return sorted(path.name for path in work.glob("*.pth"))


def test_training_goes_on_while_a_file_is_written_and_does_not_change_it(tmp_path, monkeypatch):
    runner = toy_runner(tmp_path)
    write = checkpoint_writer.write_checkpoint
    at_each_write = []

    def slow_disk(checkpoint, path):
        deadline = time.monotonic() + 30
        while runner.iter < 8 and time.monotonic() < deadline:
            time.sleep(0.001)
        at_each_write.append(
            (runner.iter, checkpoint["state_dict"]["weight"].item(), names(tmp_path))
        )
        write(checkpoint, path)

    monkeypatch.setattr(checkpoint_writer, "write_checkpoint", slow_disk)
    runner.train()
    assert at_each_write == [(8, 4, []), (8, 8, ["epoch_1.pth"])]
    assert names(tmp_path) == ["epoch_2.pth"]
    assert (tmp_path / "last_checkpoint").read_text() == str(tmp_path / "epoch_2.pth")
    assert not any(thread.name.startswith("checkpoint") for thread in threading.enumerate())


@pytest.mark.parametrize("epochs", [2, 50])
def test_a_failed_write_stops_the_run_and_deletes_nothing(tmp_path, monkeypatch, epochs):
    save = torch.save

    def fill_up(checkpoint, file):
        if checkpoint["meta"]["epoch"] > 1:
            raise OSError(28, "No space left on device")
        save(checkpoint, file)

    monkeypatch.setattr(torch, "save", fill_up)
    runner = toy_runner(tmp_path, epochs)
    with pytest.raises(InputError, match=r"Cannot save .*No space left"):
        runner.train()
    assert names(tmp_path) == ["epoch_1.pth"] and runner.epoch < 5


def test_weights_that_are_not_finite_are_not_saved(tmp_path):
    with pytest.raises(InputError, match="'weight' is not finite"):
        toy_runner(tmp_path, optim_wrapper=dict(optimizer=dict(type="SGD", lr=1e38))).train()
    assert names(tmp_path) == []


def test_a_host_copy_keeps_values_and_layout_and_shares_nothing(device):
    kernel = torch.randn(4, 3, 2, 2, device=device).to(memory_format=torch.channels_last)
    state = dict(state_dict=dict(kernel=kernel), groups=[dict(lr=1)])
    expected = kernel.cpu().clone()
    snapshot = checkpoint_writer.copy_to_host(state)
    kernel.zero_()
    state["groups"][0]["lr"] = 2
    torch.testing.assert_close(snapshot["state_dict"]["kernel"], expected, check_stride=True)
    assert snapshot["groups"] == [dict(lr=1)]


def test_the_best_score_outlives_a_resume_in_another_folder(tmp_path):
    best = dict(save_best="auto")
    toy_runner(tmp_path / "a", 2, scores=[0.1, 0.5], checkpoint=best).train()
    moved = (tmp_path / "a").rename(tmp_path / "b")
    toy_runner(moved, 3, scores=[0.3, 0.3], checkpoint=best, resume=True).train()
    assert names(moved) == ["best_given_mAP_epoch_2.pth", "epoch_3.pth"]
    assert read_checkpoint(str(moved / names(moved)[0]))["state_dict"]["weight"] == 8


@pytest.mark.parametrize(
    "schedule",
    [
        [dict(type="PolyLR", power=1, eta_min=0, convert_to_iter_based=True)],
        [dict(type="LinearLR", by_epoch=False, end=3), dict(type="CosineAnnealingLR")],
    ],
)
def test_added_epochs_learn_as_in_a_run_of_the_new_length(tmp_path, schedule):
    def weight(name):
        return read_checkpoint(str(tmp_path / name))["state_dict"]["weight"].item()

    settings = dict(param_scheduler=schedule, checkpoint=dict(max_keep_ckpts=-1), resume=True)
    for folder, epochs in (("short", 2), ("short", 4), ("long", 4)):
        toy_runner(tmp_path / folder, epochs, **settings).train()
    added, expected = (
        weight(f"{folder}/epoch_4.pth") - weight(f"{folder}/epoch_2.pth")
        for folder in ("short", "long")
    )
    assert added == pytest.approx(expected) and added > 1


def test_added_epochs_past_a_schedules_fixed_end_are_refused(tmp_path):
    settings = dict(param_scheduler=dict(type="PolyLR", eta_min=0, end=2), resume=True)
    toy_runner(tmp_path, 2, **settings).train()
    with pytest.raises(InputError, match=r"would learn nothing.*--epochs"):
        toy_runner(tmp_path, 4, **settings).train()


def test_a_loop_by_steps_resumes_without_sleeping_or_loading(tmp_path, monkeypatch):
    def by_steps(folder, steps, **settings):
        runner = toy_runner(
            tmp_path / folder,
            train_cfg=dict(by_epoch=False, max_iters=steps),
            checkpoint=dict(by_epoch=False, interval=1000),
            **settings,
        )
        runner.train()
        return runner

    sleeps = []
    monkeypatch.setattr(time, "sleep", sleeps.append)
    stock = by_steps("stock", 30, runner_type=StockRunner)
    assert len(sleeps) == 7
    by_steps("ours", 21)
    resumed = by_steps("ours", 30, resume=True)
    assert resumed.model.seen == stock.model.seen[21:]
    assert (resumed.train_dataloader.dataset.loaded, len(sleeps)) == (9, 7)


def test_a_loop_by_steps_says_that_it_does_not_augment_on_the_device(tmp_path, caplog):
    hooks = [dict(type="SpeedHook", fast_paths=False, augment_on_device=True)]
    runner = toy_runner(tmp_path, train_cfg=dict(by_epoch=False, max_iters=1), custom_hooks=hooks)
    with caplog.at_level("INFO", "rsdet"):
        runner.train()
    assert "workers, because the run counts steps" in caplog.text


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loop_by_steps_saves_on_a_signal(tmp_path, workers):
    runner = toy_runner(
        tmp_path,
        train_cfg=dict(by_epoch=False, max_iters=30),
        checkpoint=dict(by_epoch=False, interval=1000),
    )
    runner._train_dataloader["num_workers"] = workers

    def stop_at_step_6(*_):
        if runner.iter == 5:
            for process in (*multiprocessing.active_children(), multiprocessing.current_process()):
                os.kill(process.pid, signal.SIGTERM)

    runner.model.register_forward_hook(stop_at_step_6)
    with pytest.raises(StoppedBySignal):
        runner.train()
    assert names(tmp_path) == ["iter_6.pth"] and not multiprocessing.active_children()


def test_other_projects_keep_the_stock_hook(tmp_path):
    assert HOOKS.get("CheckpointHook") is CheckpointHook
    elsewhere = dict(out_dir=str(tmp_path / "out"), filename_tmpl="mine_{}.pth")
    toy_runner(tmp_path / "run", runner_type=StockRunner, checkpoint=elsewhere).train()
    assert names(tmp_path / "out/run") == ["mine_2.pth"]
