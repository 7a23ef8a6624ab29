"""Files on servers. A URL's password and query are often secrets, so no message may hold them."""

import base64
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from rsdet_plugins.errors import InputError

# The HTTP client is imported where it is used: reading local files should start fast.
if TYPE_CHECKING:
    from http.client import HTTPResponse

PATIENCE_SECONDS = 10  # of silence from a server; GDAL then tries twice more
MAX_DOWNLOAD_BYTES = 2**30
_GDAL_LOGGERS = ("_base", "_env", "_err", "_io", "_warp", "env")
_SHORTEST_SECRET = 4


def is_url(source: object) -> bool:
    """Whether this is the text of an http://, https:// or s3:// address."""
    return isinstance(source, str) and source.lower().startswith(("http://", "https://", "s3://"))


def is_s3(url: str) -> bool:
    """Whether `url` names an object in an S3 bucket."""
    return url.lower().startswith("s3://")


def public_url(url: str) -> str:
    """The URL without its user, password, query and fragment."""
    scheme, _, rest = re.split(r"[?#]", url)[0].partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme.lower()}://{host.rpartition('@')[2]}{slash}{path}"


def gdal_path(url: str) -> str:
    """The name under which GDAL reads the URL."""
    scheme, _, rest = url.partition("://")
    return f"/vsis3/{rest}" if is_s3(url) else f"/vsicurl/{scheme.lower()}://{rest}"


def without_secrets(text: str, url: str) -> str:
    """`text` without the URL's password and query, whole or in the pieces that libraries quote."""
    address, _, query = url.partition("?")
    login = address.partition("://")[2].partition("/")[0].rpartition("@")[0]
    text = text.replace(url, public_url(url))
    if query:
        text = text.replace(f"?{query}", "")
    pieces = re.split(r"[&=/:#]", f"{login}:{query}")
    for piece in sorted({*pieces, *map(unquote, pieces)}, key=len, reverse=True):
        if len(piece) >= _SHORTEST_SECRET and piece not in public_url(url):
            text = text.replace(piece, "...")
    return text


@contextmanager
def secrets_kept_from_logs(url: str) -> Iterator[None]:
    """GDAL's warnings quote the file's whole name, and rasterio passes them to `logging`."""

    def censor(record: logging.LogRecord) -> bool:
        record.msg = without_secrets(record.getMessage(), url)
        record.args = ()
        return True

    loggers = [logging.getLogger(f"rasterio.{name}") for name in _GDAL_LOGGERS]
    for logger in loggers:
        logger.addFilter(censor)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(censor)


@contextmanager
def _response(url: str, headers: dict[str, str]) -> Iterator["HTTPResponse"]:
    """The answer to a GET. Any failure, also while it is read, is an InputError with the cause."""
    import http.client
    import urllib.error
    import urllib.request

    try:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        request = urllib.request.Request(parts._replace(netloc=host).geturl(), headers=headers)
        if login:
            token = base64.b64encode(unquote(login).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as response:
            yield response
    except InputError:
        raise
    except urllib.error.HTTPError as error:
        error.close()
        raise InputError(f"{public_url(url)}: {status_in_words(error.code)}.") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = without_secrets(str(getattr(error, "reason", error)), url)
        raise InputError(f"{public_url(url)}: the server does not answer ({cause}).") from None


def status_in_words(status: int) -> str:
    """What an HTTP error means to the user."""
    if status in (401, 403):
        return f"the server refused access (HTTP {status}); a signed link may have expired"
    if status in (404, 410):
        return f"the server has no such file (HTTP {status})"
    return f"the server failed (HTTP {status})"


class Answer(NamedTuple):
    """What a server says of a file."""

    validators: tuple[str, ...]  # they change when the file does; empty if the server gives none
    size: int  # in bytes; 0 if it does not say
    serves_ranges: bool


def ask_server(url: str, byte: int = 0) -> Answer:
    """Requests one byte of an http(s) URL. A link signed for GET would refuse a HEAD."""
    with _response(url, {"Range": f"bytes={byte}-{byte}"}) as response:
        validators = tuple(filter(None, map(response.headers.get, ("ETag", "Last-Modified"))))
        size = response.headers.get("Content-Range", "").rpartition("/")[2]
        return Answer(validators, int(size) if size.isdecimal() else 0, response.status == 206)


def download(url: str, path: Path) -> None:
    """Copies an http(s) URL to a file."""
    with _response(url, {}) as response, path.open("wb") as file:
        while chunk := response.read(2**20):
            file.write(chunk)
            if file.tell() > MAX_DOWNLOAD_BYTES:
                limit = MAX_DOWNLOAD_BYTES >> 30
                raise InputError(f"{public_url(url)}: larger than the limit of {limit} GiB.")
        if response.length:
            raise InputError(f"{public_url(url)}: the server broke off the download.")
