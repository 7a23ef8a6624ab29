from xml.etree import ElementTree

import pytest
from support import hrsc_xml, reference_iou, write_hrsc

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats import hrsc


@pytest.mark.parametrize(
    ("level", "classes", "names"),
    [
        (1, 1, ["ship"] * 4),
        (2, 5, ["ship", "aircraft-carrier", "submarine", "merchant-ship"]),
        (3, 31, ["ship", "kuznetsov", "submarine", "cargo-ship"]),
    ],
)
def test_levels(tmp_path, level, classes, names):
    (tmp_path / "a.xml").write_text("\ufeff" + hrsc_xml(1, 13, 27, 25), encoding="utf-8")
    ships = hrsc.read_annotation(tmp_path / "a.xml", level).objects
    assert ships.names.tolist() == names
    assert len(set(hrsc.class_names(level))) == classes
    assert reference_iou(ships.polygons[0], (40, 30, 50, 10, 0.5)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (hrsc_xml(1)[:-5], "not valid XML.*line 1"),
        (hrsc_xml(1, box=(1, 2, "", 4, 5)), "object 1: <mbox_w>"),
        (hrsc_xml(1, box=(1, 2, 3, 4, "nan")), "object 1: <mbox_ang>"),
        (hrsc_xml(1, 21), "object 2: unknown Class_ID 100000021"),
    ],
)
def test_bad_annotation_is_named(tmp_path, text, cause):
    (tmp_path / "a.xml").write_text(text)
    with pytest.raises(InputError, match=rf"a\.xml.*{cause}"):
        hrsc.read_annotation(tmp_path / "a.xml", 3)


def test_split_lists_as_people_save_them(tmp_path):
    write_hrsc(tmp_path / "HRSC2016", {"val": {"1": [1], "2": [1]}})
    image_set = tmp_path / "HRSC2016/ImageSets/val.txt"
    image_set.write_bytes(b"\xef\xbb\xbf2.bmp \r\n\r\n1\r\n2\r\n")
    assert list(hrsc.find_samples(tmp_path, "val")) == ["1", "2"]
    image_set.write_text("1\n3\n")
    with pytest.raises(InputError, match=r"val\.txt, line 2: .* no image named '3'"):
        hrsc.find_samples(tmp_path, "val")


def test_test_folder_serves_without_lists(tmp_path):
    write_hrsc(tmp_path, {"unused": {"7": [1]}}, folder="Test")
    assert list(hrsc.find_samples(tmp_path, "test")) == ["7"]
    with pytest.raises(InputError, match=r"ImageSets/val\.txt"):
        hrsc.find_samples(tmp_path, "val")


def test_class_tree_and_original_annotation(real_data):
    folder = real_data / "hrsc2016_original/FullDataSet"
    published = {
        int(node.findtext("Class_ID")) % 100: int(node.findtext("HRS_Class_ID").strip() or 0) % 100
        for node in ElementTree.parse(folder / "sysdata.xml").iter("HRSC_Class")
    }
    assert {key: parent or 0 for key, (_, parent) in hrsc.CLASS_TREE.items()} == published
    width, height, ships = hrsc.read_annotation(folder / "Annotations/100000006.xml", 3)
    assert (width, height, ships.names.tolist()) == (1172, 816, ["kuznetsov"])
