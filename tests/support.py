"""Fixtures in the real formats, and references that share no code with the product."""

import json
import subprocess
import sys

import cv2
import numpy as np
import shapely
from shapely import affinity

from rsdet_plugins.cli import main
from rsdet_plugins.formats.records import Detections, Objects

# The boxes and the label line that many cases start from.
A, B = (100, 100, 60, 10, 0), (300, 300, 60, 10, 0)
LINE = "10 10 50 10 50 20 10 20 ship"
NARROW = "rsdb-net_narrow_demo"
CORNERS = [10, 10, 50, 10, 50, 20, 10, 20]


def shape(box):
    """A shapely polygon of a rotated box or of 8 coordinates."""
    box = [float(value) for value in box]
    if len(box) == 8:
        return shapely.Polygon(np.reshape(box, (4, 2)))
    cx, cy, w, h, angle = box
    upright = shapely.box(-w / 2, -h / 2, w / 2, h / 2)
    return affinity.translate(affinity.rotate(upright, angle, (0, 0), use_radians=True), cx, cy)


def corners(box):
    return np.ravel(shape(box).exterior.coords[:4])


def reference_iou(first, second, over_first=False):
    first, second = shape(first), shape(second)
    # On a fine grid GEOS is robust; without one it can fail on collinear edges too.
    x, y = first.exterior.coords[0]
    moved = [affinity.translate(polygon, -x, -y) for polygon in (first, second)]
    shared = shapely.intersection(*moved, grid_size=1e-10).area
    return shared / (first.area if over_first else first.area + second.area - shared)


def reference_nms(boxes, scores, threshold, labels=None):
    labels = np.zeros(len(boxes)) if labels is None else labels
    kept = []
    for i in np.argsort(-np.asarray(scores), kind="stable").tolist():
        rivals = (j for j in kept if labels[j] == labels[i])
        if all(reference_iou(boxes[i], boxes[j]) <= threshold for j in rivals):
            kept.append(i)
    return kept


def random_boxes(rng, count, extent=200):
    return rng.uniform([0, 0, 5, 3, -3.2], [extent, extent, 80, 30, 3.2], (count, 5))


def objects(*boxes, name="ship", difficult=None):
    flags = difficult or [0] * len(boxes)
    return Objects.of([corners(box) for box in boxes], [name] * len(boxes), flags)


def detections(by_image, classes=("ship",)):
    """From {image: [(box, score), ...]}; a third item is the label."""
    rows = [(i, *row, 0) for i, found in enumerate(by_image.values()) for row in found]
    return Detections(
        tuple(by_image),
        tuple(classes),
        np.array([row[0] for row in rows], int),
        np.array([row[3] for row in rows], int),
        np.array([row[2] for row in rows], float),
        np.array([corners(row[1]) for row in rows]).reshape(-1, 8),
    )


def write_scene(split, file_name="P1.png", label=LINE, size=(64, 48), labels="labelTxt"):
    """Add a scene of noise to a split folder, and return its pixels."""
    image = split / "images" / file_name
    image.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).integers(0, 255, (size[1], size[0], 3), np.uint8)
    image.write_bytes(cv2.imencode(image.suffix.lower(), pixels)[1])
    if label is not None:
        (split / labels).mkdir(parents=True, exist_ok=True)
        (split / labels / f"{image.stem}.txt").write_bytes(label.encode())
    return pixels


def hrsc_xml(*class_ids, box=(40, 30, 50, 10, 0.5), size=(96, 64)):
    tags = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
    geometry = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
    geometry += "<box_xmin>16</box_xmin><box_ymin>14</box_ymin>"
    geometry += "<box_xmax>64</box_xmax><box_ymax>46</box_ymax>"
    ships = "".join(
        f"<HRSC_Object><Class_ID>{100000000 + class_id}</Class_ID><difficult>0</difficult>"
        f"{geometry}</HRSC_Object>"
        for class_id in class_ids
    )
    return (
        f"<HRSC_Image><Img_FileFmt>bmp</Img_FileFmt><Img_SizeWidth>{size[0]}</Img_SizeWidth>"
        f"<Img_SizeHeight>{size[1]}</Img_SizeHeight><HRSC_Objects>{ships}</HRSC_Objects></HRSC_Image>"
    )


def write_hrsc(root, splits, folder="FullDataSet"):
    """From {split: {image name: class ids}}."""
    for part in ("ImageSets", f"{folder}/AllImages", f"{folder}/Annotations"):
        (root / part).mkdir(parents=True, exist_ok=True)
    for split, samples in splits.items():
        (root / "ImageSets" / f"{split}.txt").write_text("\n".join(samples))
        for name, class_ids in samples.items():
            pixels = np.random.default_rng(int(name)).integers(0, 255, (64, 96, 3), np.uint8)
            cv2.imwrite(str(root / folder / "AllImages" / f"{name}.jpg"), pixels)
            (root / folder / "Annotations" / f"{name}.xml").write_text(hrsc_xml(*class_ids))


def run_python(code, *args, **options):
    """Run code in a new interpreter, and return all that it prints."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def rsdet(*words):
    return main(list(map(str, words)))


def short_run(data, work, *flags, epochs=2, options=()):
    """The words of a command that trains for four steps an epoch."""
    folders = ("--data-root", data, "--work-dir", work)
    settings = ("--cfg-options", f"train_cfg.max_epochs={epochs}", *options)
    return list(map(str, ("train", NARROW, *folders, *flags, *settings)))


def logged(work, key):
    rows = map(json.loads, (work / "metrics.jsonl").read_text().splitlines())
    return [row[key] for row in rows if key in row]


def build_model(config, options=None, seed=0):
    """A shipped config's model, with random weights."""
    import torch
    from mmengine.registry import MODELS, DefaultScope

    from rsdet_plugins.engine.config import load_config

    torch.manual_seed(seed)
    with DefaultScope.overwrite_default_scope("mmrotate"):
        return MODELS.build(load_config(config, options).model)


def shake(model, amount=0.05):
    """Move every weight and statistic off its start, where many are 0 or 1 and hide mistakes."""
    import torch

    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            spread = amount * (tensor[0].numel() / 16) ** -0.5 if tensor.ndim > 1 else amount
            noise = spread * torch.randn_like(tensor)
            tensor += noise.abs() if "running_var" in name else noise
    return model


def training_batch(boxes_by_image, size=(96, 64), labels=None):
    """Noise images of `size` (width, height) with these (N, 4) or (N, 5) boxes."""
    import torch
    from mmdet.structures import DetDataSample
    from mmdet.structures.bbox import HorizontalBoxes
    from mmengine.structures import InstanceData
    from mmrotate.structures.bbox import RotatedBoxes

    samples = []
    for index, boxes in enumerate(boxes_by_image):
        boxes = torch.as_tensor(boxes, dtype=torch.float32)
        meta = dict(img_shape=size[::-1], ori_shape=size[::-1], scale_factor=(1, 1))
        samples.append(DetDataSample(metainfo=meta))
        samples[-1].gt_instances = InstanceData(
            bboxes=(RotatedBoxes if boxes.shape[1] == 5 else HorizontalBoxes)(boxes),
            labels=torch.as_tensor(labels[index] if labels else [0] * len(boxes), dtype=torch.long),
        )
    inputs = [torch.randint(256, (3, size[1], size[0]), dtype=torch.uint8) for _ in samples]
    return dict(inputs=inputs, data_samples=samples)


def write_noise(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    seed = list(path.name.encode())
    cv2.imwrite(str(path), np.random.default_rng(seed).integers(0, 255, (48, 64, 3), np.uint8))


def write_coco(path, image_folder, files, categories=((3, "ferry"), (7, "tug boat")), **changes):
    """Each image has one object at CORNERS, of the last category unless `changes` say otherwise."""
    images, annotations = [], []
    for number, file in enumerate(files, 1):
        write_noise(image_folder / file)
        images.append(dict(id=number, file_name=file, width=64, height=48))
        ids = dict(id=number, image_id=number, category_id=categories[-1][0])
        annotations.append(ids | dict(bbox=[10, 10, 40, 10], segmentation=[CORNERS]) | changes)
    labels = dict(images=images, categories=[dict(id=n, name=name) for n, name in categories])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps(labels if "test" in path.name else labels | dict(annotations=annotations))
    )


def write_shiprs(root):
    """Both forms, with one cargo ship on one image in each split, and no labels for test."""
    voc, ids = root / "VOC_Format", (1, 3, 15, 40)
    for folder in ("Annotations", "ImageSets"):
        (voc / folder).mkdir(parents=True)
    tags = "".join(f"<level_{level}>{number}</level_{level}>" for level, number in enumerate(ids))
    names = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
    polygon = "".join(
        f"<{name}>{value}</{name}>" for name, value in zip(names, CORNERS, strict=True)
    )
    box = "<xmin>10</xmin><ymin>10</ymin><xmax>50</xmax><ymax>20</ymax>"
    ship = f"<object>{tags}<polygon>{polygon}</polygon><bndbox>{box}</bndbox></object>"
    xml = f"<annotation>{ship}</annotation>"
    for split in ("train", "val", "test"):
        (voc / "ImageSets" / f"{split}.txt").write_text(f"{split}.bmp\n")
        if split != "test":
            (voc / "Annotations" / f"{split}.xml").write_text(xml)
        for level, number in enumerate(ids):
            path = root / "COCO_Format" / f"ShipRSImageNet_bbox_{split}_level_{level}.json"
            outline = CORNERS if level % 2 else [CORNERS]
            write_coco(
                path, voc / "JPEGImages", [f"{split}.bmp"], [(number, "x")], segmentation=outline
            )


def write_yolo(root, layout="{kind}/{split}"):
    for split in ("train", "val"):
        write_noise(root / layout.format(kind="images", split=split) / f"{split}.png")
        labels = root / layout.format(kind="labels", split=split)
        labels.mkdir(parents=True)
        (labels / f"{split}.txt").write_text(
            "1 " + " ".join(map(str, np.divide(CORNERS, [64, 48] * 4)))
        )
    (root / "data.yaml").write_text("names: [ferry, tug boat]")


def write_geotiff(
    path, bands, crs="EPSG:32618", transform=(0.5, 0, 500_000, 0, -0.5, 4_000_000), **options
):
    """From (bands, height, width)."""
    import rasterio

    count, height, width = bands.shape
    place = dict(crs=crs, transform=rasterio.Affine(*transform)) if transform else dict(crs=crs)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **place, **options
    ) as file:
        file.write(bands)
    return path


def bright_boxes(images):
    """A perfect model: the tightest box around each bright patch, scored by its red."""
    from rsdet_plugins.inference.backends import Found

    answers = []
    for image in images:
        count, patches = cv2.connectedComponents(np.uint8(image[..., 1] > 170))
        polygons, scores = [], []
        for number in range(1, count):
            y, x = np.nonzero(patches == number)
            (cx, cy), (w, h), degrees = cv2.minAreaRect(np.float32([x, y]).T)
            polygons.append(corners((cx + 0.5, cy + 0.5, w + 0.7, h + 0.7, np.radians(degrees))))
            scores.append(np.median(image[y, x, 2]) / 255)
        answers.append(
            Found(
                np.reshape(polygons, (-1, 8)), np.array(scores), np.zeros(len(scores), int), False
            )
        )
    return answers


def sea(width, height, *ships):
    """RGB ripples with bright rotated boxes, which `bright_boxes` scores 0.9."""
    pixels = np.random.default_rng(0).integers(20, 90, (height, width, 3), np.uint8)
    for ship in ships:
        points = ((corners(ship).reshape(4, 2) - 0.5) * 16).round().astype(np.int32)
        cv2.fillPoly(pixels, [points], (230, 255, 255), shift=4)
    return pixels
