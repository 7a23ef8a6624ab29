"""ShipRSImageNet, COCO and YOLO-OBB folders, as downloaded or exported."""

import json
import pickle

import numpy as np
import pytest
from mmengine.registry import DATASETS
from support import CORNERS, LINE, write_coco, write_scene, write_shiprs, write_yolo

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats import shiprs, yolo

pytestmark = pytest.mark.usefixtures("in_scope")


def load(kind, root, split="train", **options):
    return DATASETS.build(dict(type=f"{kind}Dataset", data_root=str(root), split=split, **options))


def first_object(dataset):
    held = dataset.get_data_info(0)["instances"][0]
    return dataset.metainfo["classes"][held["bbox_label"]], held["bbox"]


@pytest.mark.parametrize(
    ("level", "name", "count"),
    [(0, "Ship", 2), (1, "Merchant", 4), (2, "Cargo", 25), (3, "Cargo", 50)],
)
def test_the_real_shiprsimagenet_file(real_data, tmp_path, level, name, count):
    voc = tmp_path / "ShipRSImageNet_V1" / "VOC_Format"
    (voc / "ImageSets").mkdir(parents=True)
    (voc / "ImageSets/train.txt").write_text("0aa565354.bmp\r\n")
    for folder in ("Annotations", "JPEGImages"):
        (voc / folder).symlink_to(real_data / "shiprsimagenet/VOC_Format" / folder)
    oriented, upright = (
        load("ShipRSImageNet", tmp_path, level=level, horizontal=h) for h in (False, True)
    )
    assert first_object(oriented) == (name, [328, 409, 401, 362, 392, 347, 319, 394])
    assert first_object(upright) == (name, [319, 347, 401, 409])
    assert len(oriented.metainfo["classes"]) == count
    assert (oriented.get_data_info(0)["width"], oriented.get_data_info(0)["height"]) == (443, 573)


@pytest.mark.parametrize("horizontal", [False, True])
@pytest.mark.parametrize("level", range(4))
def test_shiprsimagenets_two_forms_agree(tmp_path, level, horizontal):
    write_shiprs(tmp_path)
    voc, coco = (
        load("ShipRSImageNet", tmp_path, "trainval", level=level, horizontal=horizontal, form=f)
        for f in ("voc", "coco")
    )
    assert len(voc) == 2 and [voc.get_data_info(i) for i in (0, 1)] == [
        coco.get_data_info(i) for i in (0, 1)
    ]
    assert first_object(voc)[1] == ([10, 10, 50, 20] if horizontal else CORNERS)


@pytest.mark.parametrize("form", ["voc", "coco"])
def test_shiprsimagenets_test_split_has_no_labels(tmp_path, form):
    write_shiprs(tmp_path)
    assert not load("ShipRSImageNet", tmp_path, "test", form=form, test_mode=True).has_labels()
    with pytest.raises(InputError, match="no labels to train on"):
        load("ShipRSImageNet", tmp_path, "test", form=form)


def test_a_bad_shiprsimagenet_id_names_its_object(tmp_path):
    write_shiprs(tmp_path)
    path = tmp_path / "VOC_Format/Annotations/train.xml"
    path.write_text(path.read_text().replace("<level_1>3", "<level_1>0"))
    with pytest.raises(InputError, match=r"train.xml, object 1: <level_1> must be 1 to 4"):
        shiprs.read_annotation(path, 1)


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}.JSON", "images"),
        ("Annotations/{}.json", "images/{}"),
    ],
)
def test_coco_layouts(tmp_path, labels, images):
    for split in ("train", "valid" if "_annotations" in labels else "val"):
        write_coco(
            tmp_path / labels.format(split), tmp_path / images.format(split), [f"{split}.png"]
        )
    assert first_object(load("COCO", tmp_path, "val")) == ("tug boat", CORNERS)
    both = load("COCO", tmp_path, "trainval", horizontal=True)
    assert (len(both), both.metainfo["classes"]) == (2, ("ferry", "tug boat"))
    assert len(pickle.loads(pickle.dumps(both)).source_images()) == 2


def test_a_coco_mask_becomes_its_tightest_rectangle(tmp_path):
    outline = [[10, 10, 30, 10, 50, 10, 50, 20, 10, 20, 12, 15]]
    write_coco(tmp_path / "train.json", tmp_path, ["a.png"], segmentation=outline)
    points = np.reshape(first_object(load("COCO", tmp_path))[1], (4, 2)).round()
    assert sorted(points.tolist()) == sorted(np.reshape(CORNERS, (4, 2)).tolist())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(segmentation=[]), "annotation 1: it has no polygon"),
        (dict(category_id=9), "annotation 1: its category_id 9 is not listed"),
        (dict(image_id="x"), "its image_id 'x' is not listed"),
        (dict(segmentation=[[1, 2, float("nan"), 4]]), "must be finite"),
    ],
)
def test_bad_coco_labels_name_their_annotation(tmp_path, change, message):
    write_coco(tmp_path / "train.json", tmp_path, ["a.png"], **change)
    with pytest.raises(InputError, match=message):
        load("COCO", tmp_path)


@pytest.mark.parametrize("name", ["", None, "ship\0"])
def test_a_class_without_a_proper_name_is_refused(tmp_path, name):
    write_coco(tmp_path / "train.json", tmp_path, ["a.png"], [(1, name)])
    with pytest.raises(InputError, match="cannot be the name of a class"):
        load("COCO", tmp_path)


def test_coco_labels_of_a_turned_or_missing_image_are_refused(tmp_path):
    path = tmp_path / "train.json"
    write_coco(path, tmp_path, ["a.png", "b.png"])
    labels = json.loads(path.read_text())
    labels["images"][0].update(width=48, height=64)
    path.write_text(json.dumps(labels), encoding="utf-8-sig")
    with pytest.raises(InputError, match="EXIF"):
        load("COCO", tmp_path)
    (tmp_path / "b.png").unlink()
    with pytest.raises(InputError, match=r"b\.png is not in"):
        load("COCO", tmp_path)


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("data.yaml", "train: ../train/images\nnames: [no, tug boat]"),
        ("ships.yml", "\ufeffpath: C:\\x\r\nnames:\r\n  1: tug boat\r\n  0: no\r\n"),
        ("classes.txt", "no\n\ntug boat\n"),
    ],
)
def test_yolo_layouts(tmp_path, layout, file, text):
    write_yolo(tmp_path, layout)
    (tmp_path / "data.yaml").unlink()
    (tmp_path / file).write_bytes(text.encode())
    dataset = load("YOLO", tmp_path, "trainval")
    name, box = first_object(dataset)
    assert (len(dataset), dataset.metainfo["classes"], name) == (2, ("no", "tug boat"), "tug boat")
    assert box == pytest.approx(CORNERS)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 10 10 50 10 50 20 10 20", "must be fractions"),
        ("2 0 0 1 0 1 1 0 1", "from 0 to 1"),
        ("ship 0 0 1 0 1 1 0 1", "must be a number"),
        ("0 .5 .5 .2 .2", "horizontal box"),
        ("0 0 0 1 0 1 1 0 1 0.9", "got 10 fields"),
    ],
)
def test_bad_yolo_lines_are_named(tmp_path, line, message):
    (tmp_path / "a.txt").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=rf"a.txt, line 2: .*{message}"):
        yolo.read_labels(tmp_path / "a.txt", ["a", "b"], (10, 10))


def test_a_dota_folder_gives_all_splits_the_same_classes(tmp_path):
    write_scene(tmp_path / "train", label=LINE.replace("ship", "Tug"))
    write_scene(
        tmp_path / "val",
        "P2.png",
        label=f"{LINE.replace('ship', 'barge')}\n{LINE.replace('ship', 'tug')}",
    )
    train, val = (
        load("DOTA", tmp_path, s, classes_from_labels=True, horizontal=True)
        for s in ("train", "val")
    )
    assert train.metainfo["classes"] == val.metainfo["classes"] == ("barge", "Tug")
    assert first_object(train) == ("Tug", [10, 10, 50, 20])


def test_horizontal_hrsc_takes_the_labelled_box_not_the_hull(real_data):
    from rsdet_plugins.formats.hrsc import read_annotation

    path = next((real_data / "hrsc2016_original").rglob("100000006.xml"))
    assert read_annotation(path, horizontal=True).objects.polygons[0, [0, 1, 4, 5]].tolist() == [
        119,
        75,
        587,
        789,
    ]
