import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.images import read_image, write_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)


def write_tiff(path, bands, **options):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **options
    ) as out:
        out.write(bands)
    return path


def assert_spans_eight_bits(pixels):
    assert (pixels.dtype, pixels.shape) == (np.uint8, (64, 64, 3))
    np.testing.assert_allclose(pixels[..., 1], RAMP * 255, atol=1)


@pytest.mark.parametrize(("dtype", "top"), [("uint16", 2047), ("int16", 9000), ("float32", 0.3)])
@pytest.mark.parametrize("count", [1, 3, 5])
def test_deep_tiffs_are_stretched(tmp_path, dtype, top, count):
    bands = np.stack([RAMP * top] * count).astype(dtype)
    assert_spans_eight_bits(read_image(write_tiff(tmp_path / "a.TIFF", bands)))


def test_deep_png_is_stretched(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), (RAMP * 2047).astype(np.uint16))
    assert_spans_eight_bits(read_image(tmp_path / "a.png"))


def test_missing_data_is_black_and_does_not_move_the_stretch(tmp_path):
    bands = np.hstack([RAMP, np.full((64, 9), -9999), np.full((64, 9), np.nan)]).astype("float32")
    pixels = read_image(write_tiff(tmp_path / "a.tif", bands[None], nodata=-9999))
    assert_spans_eight_bits(pixels[:, :64])
    assert not pixels[:, 64:].any()


def test_fourth_band_does_not_darken(tmp_path):
    bands = np.tile(np.uint8([200, 150, 100, 50])[:, None, None], (1, 8, 8))
    path = write_tiff(tmp_path / "a.tif", bands, photometric="RGB", alpha="YES")
    assert read_image(path)[0, 0].tolist() == [100, 150, 200]


def test_palette(tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.ones((1, 8, 8), np.uint8), photometric="PALETTE")
    with rasterio.open(path, "r+") as raster:
        raster.write_colormap(1, {0: (0, 0, 0), 1: (200, 150, 100)})
    assert read_image(path)[0, 0].tolist() == [100, 150, 200]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("content", [b"", b"not an image"])
def test_broken_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: not a readable"):
        read_image(tmp_path / name)


def test_huge_scene_is_refused_from_its_header(tmp_path):
    options = dict(dtype="uint8", tiled=True, sparse_ok=True)
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 40000, 40000, 1, **options).close()
    with pytest.raises(InputError, match="limit"):
        read_image(tmp_path / "a.tif")


def test_real_geotiffs(real_data):
    path = real_data / "geotiff/RGB.byte.tif"
    np.testing.assert_array_equal(read_image(path), cv2.imread(str(path)))
    deep = read_image(real_data / "geotiff/rgb16.tif")
    assert (deep.min(), deep.max()) == (0, 255)


@pytest.mark.parametrize("size", [(1, 1), (5, 1), (37, 64)])
def test_a_written_png_is_valid_and_lossless(tmp_path, size):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 70, 3), np.uint8)[: size[0], : size[1]]
    write_image(tmp_path / "a.png", pixels)
    Image.open(tmp_path / "a.png").verify()
    assert (np.asarray(Image.open(tmp_path / "a.png"))[..., ::-1] == pixels).all()
