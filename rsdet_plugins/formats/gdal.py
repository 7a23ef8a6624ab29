"""Opens rasters with GDAL, so that it reads only what the user named.

GDAL follows references: a file may be a VRT under any name, and so may its mask or its overviews.
So drivers are limited to those of self-contained files, and each reference is checked first.
"""

import os
import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.io import DatasetReader

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats import remote
from rsdet_plugins.formats.files import parsing, read_bytes

_REMOTE_DRIVERS = ["GTiff", "JP2OpenJPEG", "NITF", "PNG", "JPEG", "WEBP", "BMP"]
_MARKED_DRIVERS = [*_REMOTE_DRIVERS, "GIF", "PNM", "HFA", "netCDF", "GPKG", "GRIB"]
_DRIVERS = [*_MARKED_DRIVERS, "ENVI", "EHdr"]  # these two take any bytes that have a header file
_OPENED_SIDECARS = (".msk", ".MSK", ".ovr", ".OVR")  # GDAL opens these with any driver
_VRT_KINDS = {
    *("vrtsourcedrasterband", "vrtderivedrasterband"),
    *("vrtwarpeddataset", "vrtwarpedrasterband"),
    *("vrtpansharpeneddataset", "vrtpansharpenedrasterband"),
}
_VRT_REFERENCES = ("sourcefilename", "sourcedataset", "dempath")
_MAX_VRT_DEPTH = 16
_CACHE_BYTES = 512 * 2**20

Place = Path | str  # an absolute path, or else a URL or one of GDAL's names as text


def _settings(is_remote: bool, reads_sidecars: bool) -> rasterio.Env:
    """They hold for one thread only, so each read enters them anew."""
    # A folder may hold a million files, so it is never listed.
    listing = "TRUE" if reads_sidecars and not is_remote else "EMPTY_DIR"
    if not is_remote:
        return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=listing, GDAL_VRT_ENABLE_PYTHON="NO")
    return rasterio.Env(
        GDAL_DISABLE_READDIR_ON_OPEN=listing,
        GDAL_VRT_ENABLE_PYTHON="NO",
        GDAL_HTTP_CONNECTTIMEOUT=remote.PATIENCE_SECONDS,
        GDAL_HTTP_LOW_SPEED_TIME=remote.PATIENCE_SECONDS,
        GDAL_HTTP_LOW_SPEED_LIMIT=100,  # bytes a second
        GDAL_HTTP_MAX_RETRY=2,
        GDAL_HTTP_RETRY_DELAY=1,
        CPL_VSIL_CURL_NON_CACHED="/vsicurl/:/vsis3/",  # or a changed file would be read as it was
    )


def bounded_cache() -> rasterio.Env:
    """GDAL's own bound is a twentieth of the machine's memory, in each process."""
    return rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES)


def _first_cause(error: BaseException) -> str:
    """rasterio's own message is often only "See previous exception"."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().rstrip(".")


@dataclass
class RasterFile:
    """An open raster. Use `dataset` only within `reading()`."""

    label: str  # its name in messages
    urls: list[str] = field(default_factory=list)  # the remote files that it reads
    reads_sidecars: bool = True  # only those on disk can be checked
    dataset: DatasetReader = field(init=False)
    _lock: threading.RLock = field(default_factory=threading.RLock)
    _failure: str | None = None

    @contextmanager
    def reading(self) -> Iterator[DatasetReader]:
        """The dataset, for one thread at a time. A failure becomes an InputError with its cause."""
        with self._lock, self._explained():
            yield self.dataset

    @property
    def is_on_a_map(self) -> bool:
        """Whether it has a transform, control points or RPCs, in whatever coordinates."""
        with self.reading() as dataset:
            return bool(not dataset.transform.is_identity or dataset.gcps[0] or dataset.rpcs)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if self._failure:  # other threads need not wait for a silent server too
            raise InputError(self._failure)
        start = time.monotonic()
        try:
            with _settings(bool(self.urls), self.reads_sidecars):
                yield
        except (rasterio.errors.RasterioError, rasterio.errors.CRSError, CPLE_BaseError) as error:
            self._failure = self._explanation(_first_cause(error), time.monotonic() - start)
            raise InputError(self._failure) from None  # GDAL's own error may quote a secret
        except UnicodeError:
            raise InputError(f"{self.label}: its name or its tags are not UTF-8 text.") from None

    def _explanation(self, cause: str, seconds: float) -> str:
        if not self.urls:
            return f"{self.label}: not a readable image, or damaged ({cause})."
        for url in self.urls:
            cause = remote.without_secrets(cause, url).replace("/vsicurl/", "")
        if status := re.search(r"(?:response[_ ]code|error code)\W+([45]\d\d)", cause):
            refusal = remote.status_in_words(int(status[1]))
            return f"{self.label}: not a readable image, since {refusal}."
        if seconds >= remote.PATIENCE_SECONDS:
            return f"{self.label}: the server stopped sending ({cause})."
        # GDAL reports most of a server's failures as a short read, so the server is asked again.
        if len(self.urls) == 1 and not remote.is_s3(self.urls[0]):
            try:
                answer = remote.ask_server(self.urls[0])
                remote.ask_server(self.urls[0], byte=max(answer.size - 1, 0))
            except InputError as error:
                return str(error)
            if not answer.serves_ranges:
                return (
                    f"{self.label}: the server does not send parts of files (HTTP ranges), so the "
                    "scene cannot be read by window. Download it first."
                )
        return f"{self.label}: not a readable image, or the server broke off ({cause})."


def _open(name: str, drivers: list[str], label: object) -> DatasetReader:
    # Not `catch_warnings`, which is unsafe in the tiler's threads.
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    dataset = DatasetReader(name, driver=drivers)
    if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        dataset.close()
        raise InputError(f"{label}: its tags name another file as its overviews (OVERVIEW_FILE).")
    return dataset


def _is_file(path: Path | str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  (Path's own raises on a name that is too long)


def _is_vrt(place: Place) -> bool:
    return isinstance(place, Path) and place.suffix.lower() == ".vrt"


def file_behind(name: str) -> Path | None:
    """The file on disk, if `name` is GDAL's for a member of an archive or a netCDF variable."""
    match = re.fullmatch(r'/vsi(?:zip|tar|gzip)/\{?([^}]+).*|NETCDF:"([^"]+)":\w+', name)
    if not match:
        return None
    path = Path(match[1] or match[2]).absolute()
    return next((file for file in (path, *path.parents) if _is_file(file)), None)


def _vrt_source(text: str, is_relative: bool, vrt: Path) -> Place:
    if remote.is_url(text):
        return text
    if text.startswith("/vsicurl/") and remote.is_url(text.removeprefix("/vsicurl/")):
        return text.removeprefix("/vsicurl/")
    if text.startswith("/vsis3/"):
        return f"s3://{text.removeprefix('/vsis3/')}"
    if is_relative and (match := re.fullmatch(r'NETCDF:"?([^"]+)"?:(\w+)', text)):
        text = f'NETCDF:"{vrt.parent / match[1]}":{match[2]}'
    if file_behind(text):
        return text
    path = vrt.parent / text if is_relative else Path(text).absolute()
    if re.match(r"\w\w+:|<", text) or not _is_file(path):
        name = text.partition("?")[0][:200]
        raise InputError(f"{vrt}: it lists {name}, which is not a file.")
    return path


def _vrt_sources(vrt: Path) -> list[Place]:
    """The rasters that a VRT lists. One that would read anything else is refused."""
    with parsing(vrt, "a readable VRT"):
        root = ElementTree.fromstring(read_bytes(vrt))
    sources = []
    for element in root.iter():
        # GDAL ignores letter case, and takes an attribute for an element of the same name.
        attributes = {name.lower(): value for name, value in element.attrib.items()}
        tag = element.tag.rpartition("}")[2].lower()
        for name, text in [(tag, element.text or ""), *attributes.items()]:
            is_other_kind = name == "subclass" and text.lower() not in _VRT_KINDS
            is_redirected = name == "key" and text.upper() in ("ROOT_PATH", "OVERVIEW_FILE")
            if is_other_kind or is_redirected or name == "geoloctransformer":
                raise InputError(
                    f"{vrt}: it uses {text.strip() or tag}, which can read files that are not "
                    "rasters. Convert it with gdal_translate if you trust it."
                )
            if name in _VRT_REFERENCES:
                is_relative = name == tag and attributes.get("relativetovrt", "0") != "0"
                sources.append(_vrt_source(text.lstrip(), is_relative, vrt))
    return list(dict.fromkeys(sources))


def listed_rasters(place: Place) -> list[Place]:
    """All that a VRT lists, through any VRTs among them. Other files list nothing."""
    listed: dict[Place, None] = {}
    newest = [place]
    for _ in range(_MAX_VRT_DEPTH):
        vrts = [vrt for vrt in newest if isinstance(vrt, Path) and _is_vrt(vrt)]
        newest = list(dict.fromkeys(source for vrt in vrts for source in _vrt_sources(vrt)))
        if not newest:
            return list(listed)
        listed.update(dict.fromkeys(newest))
    raise InputError(f"{place}: it lists itself, or VRTs more than {_MAX_VRT_DEPTH} deep.")


def _check_sidecars(path: Path) -> None:
    for sidecar in (Path(f"{path}{suffix}") for suffix in _OPENED_SIDECARS):
        if _is_file(sidecar):
            try:
                _open(str(sidecar), ["GTiff"], sidecar).close()
            except rasterio.errors.RasterioIOError:
                raise InputError(
                    f"{sidecar}: not a readable TIFF, as a mask or overviews must be. Remove it."
                ) from None
            _check_sidecars(sidecar)


def _check_length(dataset: DatasetReader, path: Path) -> None:
    """An interrupted download would otherwise fail only after most of the scene's work."""
    block_height, block_width = dataset.block_shapes[-1]
    last = f"{(dataset.width - 1) // block_width}_{(dataset.height - 1) // block_height}"
    end = sum(
        int(dataset.get_tag_item(f"BLOCK_{item}_{last}", "TIFF", dataset.count) or 0)
        for item in ("OFFSET", "SIZE")
    )
    size = path.stat().st_size
    if end > size:
        raise InputError(
            f"{path}: the file is cut short, at {size:,} of at least {end:,} bytes. "
            "Copy or download it again."
        )


def _check_not_markup(path: Path) -> None:
    """GDAL opens a VRT's sources with any driver, and tries those that look for XML first."""
    with path.open("rb") as file:
        if re.search(rb"<\w\w\w", file.read(1024).partition(b"\0")[0]):
            raise InputError(f"{path}: not a readable image, but XML. A VRT's name ends in .vrt.")


def _open_checked(place: Place, stack: ExitStack, is_listed: bool = False) -> DatasetReader:
    if isinstance(place, Path):
        _check_sidecars(place)
        drivers = _DRIVERS
        if _is_vrt(place):
            drivers = ["VRT"]
        elif is_listed:
            _check_not_markup(place)
            drivers = _MARKED_DRIVERS
        dataset = stack.enter_context(closing(_open(str(place), drivers, place)))
        if dataset.driver == "GTiff":
            _check_length(dataset, place)
        return dataset
    if remote.is_url(place):
        dataset = _open(remote.gdal_path(place), _REMOTE_DRIVERS, remote.public_url(place))
    else:
        dataset = _open(place, ["GTiff", "JP2OpenJPEG", "PNG", "netCDF"], place)
    return stack.enter_context(closing(dataset))


@contextmanager
def open_raster(place: Place, label: str) -> Iterator[RasterFile]:
    """Opens a file, a URL or a member of an archive. `label` is its name in messages."""
    listed = listed_rasters(place)
    names = [source for source in (place, *listed) if isinstance(source, str)]
    file = RasterFile(label, list(filter(remote.is_url, names)), reads_sidecars=not names)
    with ExitStack() as stack:
        for url in file.urls:
            stack.enter_context(remote.secrets_kept_from_logs(url))
        with file._explained():
            for source in listed:
                with ExitStack() as briefly:
                    _open_checked(source, briefly, is_listed=True)
            file.dataset = _open_checked(place, stack)
        if not file.dataset.count:
            raise InputError(f"{label}: it holds several images. Save one with gdal_translate.")
        try:
            yield file
        finally:
            with file._lock:  # another thread may still be reading
                file.dataset.close()


@contextmanager
def open_assembled(vrt_text: str, label: str) -> Iterator[RasterFile]:
    """Opens a VRT that we put together from files which `open_raster` has accepted."""
    file = RasterFile(label, reads_sidecars=False)
    with file._explained():
        file.dataset = _open(vrt_text, ["VRT"], label)
    try:
        yield file
    finally:
        with file._lock:
            file.dataset.close()


def sidecars(path: Path) -> list[Path]:
    """The files beside a raster that decide its pixels, its place or its time."""
    suffix = path.suffix.lower()
    world_files = (f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w", ".wld")
    appended = (".aux.xml", ".aux", ".msk", ".ovr", ".msk.ovr", ".hdr", ".prj")
    replacing = (*world_files, ".prj", ".tab", ".aux", ".hdr", ".rpb", ".imd", ".xml", "_rpc.txt")
    stem = path.with_suffix("")
    names = [
        f"{base}{spelling}"
        for base, endings in ((path, appended), (stem, replacing))
        for ending in endings
        for spelling in (ending, ending.upper())
    ]
    return [Path(name) for name in dict.fromkeys(names) if _is_file(name)]
