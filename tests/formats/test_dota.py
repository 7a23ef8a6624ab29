import numpy as np
import pytest
from support import CORNERS, LINE, shape

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats import dota, files


@pytest.fixture
def read(tmp_path):
    def read(content, *args):
        path = tmp_path / "P1.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return dota.read_labels(path, *args)

    return read


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        (f"{LINE} 0".replace(" ", "\t"), 0),
        (f"{LINE} 1 \n", 1),
        (LINE, 0),
        (f"\ufeff{LINE} 2", 2),
        (f"\ufeffimagesource:GoogleEarth\r\ngsd:null\r\n\r\n  {LINE}  1\r\n\r\n", 1),
        (f"acquisition dates:2017-08-13\r\r\n{LINE} 1.0\r\r\n", 1),
        (f"gsd:0.1\r{LINE} 0\r", 0),
        (LINE.replace("ship", "Ship"), 0),
    ],
)
def test_files_as_people_save_them(read, text, flag):
    ships = read(text, dota.CLASSES)
    assert ships.polygons.tolist() == [CORNERS]
    assert (ships.names.tolist(), ships.difficult.tolist()) == (["ship"], [flag])


@pytest.mark.parametrize("name", ["Other Ship", "LSD 41 LL", "Type 052", "驳船"])
@pytest.mark.parametrize(("ending", "flag"), [("", 0), (" 1", 1)])
def test_class_names_of_several_words(read, name, ending, flag):
    ships = read(LINE.replace("ship", name) + ending)
    assert (ships.names.tolist(), ships.difficult.tolist()) == ([name], [flag])


def test_crossed_corners_are_mended(read):
    polygon = shape(read("100 10 160 30 160 10 100 40 ship 0").polygons[0])
    assert polygon.is_valid
    assert polygon.area == 1500


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("10 10 50 10 50 20 ship 0", "8 coordinates"),
        (LINE.replace("50", "50,5"), "must be numbers"),
        (LINE.replace("50", "nan"), "finite"),
        (f"7 {LINE} 0", "ninth number"),
        (f"{LINE} 0.93", "one digit"),
        (LINE.replace("ship", "shp"), "unknown class 'shp'"),
    ],
)
def test_bad_line_is_named(read, line, cause):
    with pytest.raises(InputError, match=rf"P1\.txt, line 3: .*{cause}"):
        read(f"gsd:1\r\r\n{LINE}\r\r\n{line}", dota.CLASSES)


def test_other_encodings_and_huge_files_are_refused(read, monkeypatch):
    with pytest.raises(InputError, match=r"P1\.txt, line 1: not UTF-8"):
        read(LINE.encode("utf-16"))
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        read(LINE)


def test_real_variants_agree(real_data):
    paths = [*(real_data / "dota").glob("label_variants/*/P0003.txt")]
    clean = dota.read_labels(real_data / "dota/val/labelTxt/P0003.txt")
    assert len(paths) == 2
    for path in paths:
        np.testing.assert_equal(vars(dota.read_labels(path)), vars(clean))
