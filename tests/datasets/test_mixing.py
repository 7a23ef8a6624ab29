import json
from collections import Counter

import cv2
import numpy as np
import pytest
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.registry import DATASETS, TRANSFORMS
from mmrotate.structures.bbox import RotatedBoxes

from rsdet_plugins.datasets.augmenting import RandomWarp
from rsdet_plugins.errors import InputError

LOAD = [
    dict(type="LoadImage"),
    dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
    dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
]
KEEP = dict(type="KeepInMemory")
PACK = dict(type="PackPartlyLabelled")
GRAY = dict(harbour=50, marina=150, coast=250)


@pytest.fixture
def mixture(tmp_path, in_scope):
    """Three sources of 64 px images, each of its own gray. Image 0 of a labelled one is empty."""
    for name, count in (("harbour", 3), ("marina", 9), ("coast", 8)):
        folder = tmp_path / name / "train"
        (folder / "images").mkdir(parents=True)
        for index in range(count):
            pixels = np.full((64, 64, 3), GRAY[name], np.uint8)
            pixels[48:52, 8:12] = 0
            cv2.imwrite(str(folder / "images" / f"{name}{index}.png"), pixels)
            if name != "coast":
                (folder / "labelTxt").mkdir(exist_ok=True)
                label = "22 28 42 28 42 36 22 36 ship 0\n" if index else ""
                (folder / "labelTxt" / f"{name}{index}.txt").write_text(label)

    def build(pipeline=(), classes=("ship",), options=None, **sources):
        for name, source in sources.items():
            kind = "BackgroundDataset" if name == "coast" else "DOTADataset"
            source.setdefault("dataset", dict(type=kind, data_root=name))
        config = dict(type="MixedDataset", data_root=str(tmp_path), sources=sources)
        metainfo = dict(classes=classes) if classes else None
        np.random.seed(0)
        return DATASETS.build(dict(config, pipeline=pipeline, metainfo=metainfo, **options or {}))

    return build


def test_sources_are_drawn_by_weight_and_not_by_size(mixture):
    dataset = mixture(
        options=dict(samples_per_epoch=400),
        harbour=dict(weight=6, images="with_objects"),
        marina=dict(weight=1, images="without_objects"),
        coast=dict(weight=3),
    )
    drawn = Counter(dataset[index]["img_id"] for index in range(len(dataset)))
    train_coasts = {f"coast{index}": 20 for index in (0, 1, 2, 4, 5, 6)}
    assert drawn == pytest.approx(
        dict(harbour1=120, harbour2=120, marina0=40, **train_coasts), abs=1
    )


def test_boats_for_a_misspelt_source_are_refused(mixture):
    boats = dict(type="DrawBoats", sources=["harbor"])
    with pytest.raises(InputError, match=r"harbor\. There are harbour"):
        mixture([*LOAD, dict(type="RandomWarp", size=(64, 64), each_part=[boats])], harbour=dict())


def test_a_mosaic_mixes_sources_and_marks_only_the_partly_labelled_parts(mixture):
    warp = dict(type="RandomWarp", size=(64, 64), zoom=(1, 1), shift=0, mosaic=1)
    dataset = mixture(
        [*LOAD, KEEP, warp, dict(type="mmdet.RandomFlip", prob=0.5), PACK],
        harbour=dict(unlabelled_below=7, warp=dict(zoom=(2, 2))),
        marina=dict(),
    )
    dataset.keep_in_memory()
    mixed = 0
    for index in range(len(dataset)):
        item = dataset[index]
        pixels, sample = item["inputs"][0].numpy(), item["data_samples"]
        marked = np.zeros((64, 64), bool)
        for x, y, width, height, _ in sample.ignored_instances.bboxes.numpy():
            marked[
                int(y - height / 2) : int(y + height / 2), int(x - width / 2) : int(x + width / 2)
            ] = 1
        assert marked[pixels == GRAY["harbour"]].all()
        assert not marked[pixels == GRAY["marina"]].any()
        assert set(sample.ignored_instances.unlabelled_below.tolist()) <= {14}
        assert sample.unlabelled_below == 0
        mixed += marked.any() and not marked.all()
    assert mixed >= len(dataset) / 2


def test_the_unlabelled_length_follows_a_resize(mixture):
    resize = dict(type="mmdet.Resize", scale=(32, 32), keep_ratio=True)
    dataset = mixture([*LOAD, resize, PACK], harbour=dict(unlabelled_below=10))
    assert dataset[0]["data_samples"].unlabelled_below == 5


def test_steps_that_write_in_place_do_not_spoil_the_kept_samples(mixture):
    flip = dict(type="mmdet.RandomFlip", prob=1.0)
    shift = lambda sample: sample["gt_bboxes"].translate_([1, 0]) or sample  # noqa: E731
    dataset = mixture([*LOAD, KEEP, shift, flip], harbour=dict(images="with_objects"))
    dataset.keep_in_memory()
    assert [dataset[0]["gt_bboxes"].centers[0, 0] for _ in range(3)] == [31, 31, 31]


def test_mined_places_are_what_the_crops_show(mixture, tmp_path):
    (tmp_path / "mined.json").write_text(json.dumps({"marina3": [[10, 50]], "other": [[1, 1]]}))
    warp = dict(type="RandomWarp", size=(16, 16), zoom=(1, 1), roam=True)
    source = dict(false_alarms=str(tmp_path / "mined.json"), warp=dict(focus=1))
    dataset = mixture([*LOAD, KEEP, warp], marina=source)
    crops = [dataset[0] for _ in range(10)]
    assert all(crop["img_id"] == "marina3" and crop["img"].min() == 0 for crop in crops)


@pytest.mark.parametrize("x", ["null", "NaN", "Infinity"])
def test_a_mined_place_that_is_no_number_is_refused(mixture, tmp_path, x):
    (tmp_path / "mined.json").write_text(f'{{"marina3": [[{x}, 50]]}}')
    with pytest.raises(InputError, match=r"mined\.json.*infs or NaNs"):
        mixture(marina=dict(false_alarms=str(tmp_path / "mined.json")))


def test_testing_sees_each_image_once_with_its_truth(mixture):
    held_out = dict(type="BackgroundDataset", data_root="coast", split="val")
    dataset = mixture(options=dict(test_mode=True), harbour={}, coast=dict(dataset=held_out))
    counts = dict(harbour0=0, harbour1=1, harbour2=1, coast3=0, coast7=0)
    assert [dataset[index]["img_id"] for index in range(len(dataset))] == list(counts)
    assert {name: len(truth) for name, truth in dataset.metainfo["truth"].items()} == counts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(harbour=dict(wieght=2)), "has the keys wieght"),
        (dict(harbour=dict(weight=-1)), "weight of the source harbour"),
        (dict(harbour=dict(weight=0)), "weight above 0"),
        (dict(harbour=dict(warp=dict(size=3))), "takes only zoom"),
        (dict(harbour={}, coast=dict(images="with_objects")), "coast has no image"),
        (dict(harbour={}, coast={}, classes=None), "classes differ"),
        (dict(harbour=dict(unlabelled_below=3), pipeline=LOAD), "PackPartlyLabelled"),
        (dict(harbour=dict(warp=dict(focus=1)), pipeline=LOAD), "needs RandomWarp"),
    ],
)
def test_a_mistake_in_a_source_is_named(mixture, arguments, message):
    with pytest.raises(InputError, match=message):
        mixture(**arguments)


def sample(pixels, boxes):
    boxes = np.float32(boxes)
    return dict(
        img=pixels,
        gt_bboxes=(RotatedBoxes if boxes.shape[1] == 5 else HorizontalBoxes)(boxes),
        gt_bboxes_labels=np.zeros(len(boxes), np.int64),
        gt_ignore_flags=np.zeros(len(boxes), bool),
    )


def test_smooth_shrinking_averages_and_keeps_the_place():
    pixels = np.zeros((401, 603, 3), np.uint8)
    pixels[:, ::2] = 100
    pixels[100:180, 340:420] = 255
    np.random.seed(0)
    for _ in range(5):
        warp = RandomWarp((24, 24), (0.2, 0.2), turn="any", focus=1, smooth=True, fills=[50])
        out = warp(sample(pixels, [[380, 140, 80, 80, 0]]))
        x, y = out["gt_bboxes"].centers[0].numpy().astype(int)
        assert out["img"].min() >= 49 and out["img"][y, x, 0] == 255
    pixels[pixels < 255] = 50  # stripes at the edges of the square would move its centre
    out = RandomWarp((100, 70), (0.2, 0.2), 0, smooth=True)(sample(pixels, [[380, 140, 80, 80, 0]]))
    mass = out["img"][..., 0].astype(float).clip(50) - 50
    centre = [np.average(np.arange(n) + 0.5, weights=mass.sum(i)) for i, n in enumerate((100, 70))]
    assert centre == pytest.approx(out["gt_bboxes"].centers[0].tolist(), abs=0.1)


@pytest.mark.parametrize("rotated", [True, False])
def test_a_crowd_is_blanked_down_to_the_limit_and_no_shown_object_loses_its_label(rotated):
    pixels = np.zeros((20, 100, 3), np.uint8)
    xs = np.arange(5, 100, 10)
    for x in xs:
        pixels[2:18, x - 3 : x + 3] = 255
    boxes = [[x, 10, 6, 16, 0] if rotated else [x - 3, 2, x + 3, 18] for x in xs[::-1]]
    out = RandomWarp((100, 20), (1, 1), 0, max_objects=4)(sample(pixels, boxes))
    assert out["gt_bboxes"].centers[:, 0].tolist() == pytest.approx([5, 15, 25, 35], abs=1e-3)
    assert (out["img"][:, 44:] == 114).all() and (out["img"][:, :40] == pixels[:, :40]).all()


def test_specks_are_ignored_and_a_box_that_is_mostly_shown_stays_whole():
    boxes = [[20, 20, 4, 2, 0], [90, 50, 40, 8, 0], [100, 80, 40, 8, 0]]
    warp = RandomWarp((100, 100), (1, 1), 0, whole_from=0.7, min_length=5)
    out = warp(sample(np.zeros((100, 100, 3), np.uint8), boxes))
    assert out["gt_ignore_flags"].tolist() == [True, False, False]
    assert out["gt_bboxes"].widths.tolist() == pytest.approx([4, 40, 20])


def changed(kind, pixels, length=100, **options):
    np.random.seed(0)
    transform = TRANSFORMS.build(dict(type=kind, prob=1, **options))
    before = pixels.copy()
    outs = [transform(sample(pixels, [[9, 9, length, 3, 0]]))["img"] for _ in range(20)]
    assert (pixels == before).all()
    return np.array(outs).astype(float)


def test_each_imitation_of_a_sensor_does_what_it_says():
    texture = np.random.default_rng(0).integers(60, 200, (32, 48, 3), np.uint8)
    flat = np.full((32, 48, 3), 100, np.uint8)
    assert changed("RandomResolution", texture).std() < 0.6 * texture.std()
    assert (changed("RandomResolution", texture, length=9) == texture).all()
    assert changed("RandomBlur", texture, sharpen=0).std() < texture.std()
    assert changed("RandomBlur", texture, sharpen=1).std() > texture.std()
    hazy = changed("RandomHaze", flat, most=0.5)
    assert hazy.min() > 100 and hazy.max() <= 100 / 2 + 255 / 2
    assert np.ptp(changed("RandomGray", texture), axis=-1).max() == 0
    squared = changed("RandomTone", flat, gamma=(2, 2), gain=(1, 1), offset=0, cast=0)
    assert (squared == round(100**2 / 255)).all()
    noisy = changed("RandomNoise", flat, most=0.2, grain=1)
    assert noisy.mean() == pytest.approx(100, abs=0.5)
    assert 15 < noisy.std((1, 2, 3)).max() < 21
