"""What MMRotate's datasets and metrics could do, their registered names still do."""

import json
import pickle
import zipfile

import cv2
import dataset_writers as writers
import pytest
import torch
from mmengine.fileio.backends import LocalBackend, prefix_to_backends
from mmengine.runner import Runner as StockRunner
from mmrotate import datasets as stock
from mmrotate.evaluation import metrics as stock_metrics
from mmrotate.registry import DATASETS, METRICS
from support import LINE, write_hrsc, write_scene

from rsdet_plugins.compat.stock_names import strict_checks
from rsdet_plugins.datasets import DOTADataset, HRSCDataset
from rsdet_plugins.engine.runner import Runner
from rsdet_plugins.errors import InputError


def samples(dataset):
    return [dataset.get_data_info(index) for index in range(len(dataset))]


@pytest.fixture
def hrsc(tmp_path):
    """Stock arguments for a copy of HRSC2016 with all that the stock reader needs."""
    write_hrsc(tmp_path, {"trainval": {"1": [13, 27], "2": [5]}})
    for image in tmp_path.glob("FullDataSet/AllImages/*.jpg"):
        cv2.imwrite(str(image.with_suffix(".bmp")), cv2.imread(str(image)))
        image.unlink()
    bow = "<header_x>1</header_x><header_y>1</header_y></HRSC_Object>"
    for xml in tmp_path.glob("FullDataSet/Annotations/*.xml"):
        xml.write_text(xml.read_text().replace("</HRSC_Object>", bow))
    prefix = dict(sub_data_root="FullDataSet/")
    return dict(data_root=str(tmp_path), ann_file="ImageSets/trainval.txt", data_prefix=prefix)


@pytest.mark.parametrize(
    "options",
    [
        dict(backend_args=None, file_client_args=None),
        dict(backend_args=dict(backend="local")),
        dict(metainfo=dict(classes=["ship"])),
    ],
)
def test_our_dataset_serves_the_stock_arguments_that_it_can(hrsc, options):
    dataset = DATASETS.build(dict(type="HRSCDataset", **hrsc, **options))
    assert type(pickle.loads(pickle.dumps(dataset))) is HRSCDataset
    assert [len(sample["instances"]) for sample in samples(dataset)] == [2, 1]


@pytest.mark.parametrize(
    "options",
    [
        dict(img_subdir="pictures", ann_subdir="Annotations"),
        dict(data_prefix=dict(sub_data_root="FullDataSet/../FullDataSet")),
        dict(filter_cfg=dict(bbox_min_size=500)),
        dict(metainfo=dict(classes=["boat"])),
        dict(metainfo=dict(classes=list("abc"), classes_id=["05", "13", "27"]), classwise=True),
    ],
)
def test_the_stock_dataset_serves_the_rest(hrsc, options, caplog):
    dataset = DATASETS.build(dict(type="HRSCDataset", **hrsc | options))
    assert samples(dataset) == samples(stock.HRSCDataset(**hrsc | options)) != []
    assert "MMRotate's own HRSCDataset" in caplog.text


@pytest.mark.parametrize("name", ["DOTA", "DOTAv15", "DOTAv2", "HRSC", "DIOR"])
def test_remote_storage_is_left_to_the_stock_dataset(name, monkeypatch):
    monkeypatch.setitem(prefix_to_backends, "store", LocalBackend)
    options = dict(type=f"{name}Dataset", data_root="store://ships", lazy_init=True)
    assert type(DATASETS.build(options)) is getattr(stock, f"{name}Dataset")


def test_our_own_arguments_and_subclasses_never_give_the_stock_dataset(hrsc):
    remote = dict(backend_args=dict(backend="petrel"), lazy_init=True)
    assert type(HRSCDataset(**hrsc, **remote)) is stock.HRSCDataset
    with pytest.raises(InputError, match="local folders"):
        HRSCDataset(**hrsc, **remote, split="trainval")
    with pytest.raises(InputError, match="local folders"):
        type("Mine", (HRSCDataset,), {})(**hrsc, **remote)


def test_dior_reads_other_classes(tmp_path):
    data = writers.random_dataset(0, ("barge", "tug"))
    labels = "Annotations/Oriented Bounding Boxes"
    writers.voc(tmp_path, data, writers.dior_box, "JPEGImages", labels)
    files = dict(ann_file="ImageSets/Main/train.txt", data_prefix=dict(img_path="JPEGImages"))
    classes = dict(metainfo=dict(classes=("barge", "tug")))
    dataset = DATASETS.build(dict(type="DIORDataset", data_root=str(tmp_path), **files, **classes))
    assert {label for index in range(len(dataset)) for label in dataset.get_cat_ids(index)} == {
        0,
        1,
    }


@pytest.mark.parametrize("suffix", ["png", "jpg", "npy"])
def test_dota_folders_give_the_images_that_they_give_the_stock_class(tmp_path, suffix):
    write_scene(tmp_path, "P1.png", f"{LINE} 0", labels="val_labels")
    write_scene(tmp_path, "P2.png", f"{LINE} 0", labels="train_labels")
    write_scene(tmp_path, "P1.jpg", label=None)
    write_scene(tmp_path, "previews/P1.png", label=None)
    (tmp_path / "images/P1.npy").touch()
    options = dict(ann_file="val_labels", data_prefix=dict(img_path="images"), img_suffix=suffix)
    options |= dict(data_root=str(tmp_path), test_mode=True)
    dataset = DOTADataset(**options)
    assert isinstance(dataset, DOTADataset) == (suffix != "npy")
    (ours,) = samples(dataset)
    (theirs,) = samples(stock.DOTADataset(**options))
    assert (ours["img_path"], ours["instances"]) == (theirs["img_path"], theirs["instances"])


def test_a_stock_config_may_add_a_dataset_of_backgrounds(tmp_path):
    write_scene(tmp_path / "train", label="")
    folders = dict(ann_file="train/labelTxt", data_prefix=dict(img_path="train/images"))
    assert len(DOTADataset(data_root=str(tmp_path), **folders)) == 1
    with pytest.raises(InputError, match="no object"):
        DOTADataset(data_root=str(tmp_path), split="train")


def write_results(image_id, **options):
    metric = METRICS.build(dict(format_only=True, **options))
    metric.dataset_meta = {"classes": ("barge",)}
    detection = dict(
        bboxes=torch.tensor([[50.0, 50, 40, 10, 0]]),
        scores=torch.tensor([0.5]),
        labels=torch.tensor([0]),
    )
    sample = dict(img_id=image_id, ori_shape=(99, 99), pred_instances=detection)
    metric.process(None, [sample | dict(gt_instances={}, ignored_instances={})])
    metric.evaluate(1)


def test_metrics_write_the_stock_files_for_any_classes(tmp_path):
    tile = "P1__1024__0___0"
    for _ in range(2):  # as at each validation
        write_results(tile, type="DOTAMetric", outfile_prefix=str(tmp_path / "tiles"))
    (row,) = json.loads((tmp_path / "tiles.bbox.json").read_text())
    assert (row["image_id"], row["bbox"]) == (tile, [50, 50, 40, 10, 0])

    write_results(tile, type="DOTAMetric", outfile_prefix=str(tmp_path / "a"), merge_patches=True)
    with zipfile.ZipFile(tmp_path / "a/a.zip") as archive:
        assert archive.read("Task1_barge.txt").startswith(b"P1 0.5")

    labels = dict(images=[dict(id=1)], annotations=[], categories=[dict(id=7, name="barge")])
    (tmp_path / "test.json").write_text(json.dumps(labels))
    files = dict(ann_file=str(tmp_path / "test.json"), outfile_prefix=str(tmp_path / "coco"))
    write_results(1, type="RotatedCocoMetric", **files)
    assert json.loads((tmp_path / "coco.bbox.json").read_text())[0]["category_id"] == 7


def write_odd_labels(folder, line):
    """Stock arguments for a good scene, and one with this line."""
    write_scene(folder, "P1.png", f"{LINE} 0")
    write_scene(folder, "P2.png", line)
    files = dict(data_root=str(folder), ann_file="labelTxt", data_prefix=dict(img_path="images"))
    return dict(type="DOTADataset", **files)


@pytest.mark.parametrize("lazy_init", [False, True])
@pytest.mark.parametrize("line", [f"{LINE} 12", f"{LINE} 0 0.93"])
def test_only_our_own_runs_refuse_labels_that_stock_code_reads(tmp_path, line, lazy_init, caplog):
    config = write_odd_labels(tmp_path, line) | dict(lazy_init=lazy_init)
    theirs = stock.DOTADataset(**{key: config[key] for key in config.keys() - {"type"}})
    assert samples(DATASETS.build(config)) == samples(theirs) and len(theirs) == 2
    assert "MMRotate's own DOTADataset" in caplog.text and "P2" in caplog.text

    loader = dict(dataset=dict(config, _scope_="mmrotate"), sampler=dict(type="DefaultSampler"))
    assert len(StockRunner.build_dataloader(loader)) == 2
    with pytest.raises(InputError, match="P2"):
        Runner.build_dataloader(loader)


def test_only_our_own_runs_refuse_a_list_with_a_missing_image(hrsc, tmp_path):
    (tmp_path / "FullDataSet/AllImages/2.bmp").unlink()
    config = dict(type="HRSCDataset", **hrsc)
    assert samples(DATASETS.build(config)) == samples(stock.HRSCDataset(**hrsc)) != []
    with strict_checks(), pytest.raises(InputError):
        DATASETS.build(config)


def test_what_neither_class_reads_gets_our_message(tmp_path):
    with pytest.raises(InputError, match=r"P2\.txt, line 1"):
        DATASETS.build(write_odd_labels(tmp_path, "1 2 3"))


@pytest.mark.parametrize(
    "config",
    [
        dict(type="DOTAMetric", eval_mode="Area"),
        dict(type="DOTAMetric", iou_thrs=[0.5, 1.0]),
        dict(type="RotatedCocoMetric", proposal_nums=(1, 10, 100)),
        dict(type="RotatedCocoMetric", metric="proposal"),
    ],
    ids=str,
)
def test_only_our_own_runs_refuse_a_metric_that_stock_code_builds(config):
    assert type(METRICS.build(config)) is getattr(stock_metrics, config["type"])
    with strict_checks(), pytest.raises(InputError):
        METRICS.build(config)
