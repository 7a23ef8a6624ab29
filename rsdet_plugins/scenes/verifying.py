"""Proves that images decode before a long run meets them."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rsdet_plugins.formats.files import cache_root, fingerprint
from rsdet_plugins.formats.images import read_image
from rsdet_plugins.scenes.parallel import in_parallel


def verify_images(paths: Sequence[Path]) -> None:
    """Decode every image, unless this very set has passed before."""
    identity = [str(path.absolute()) for path in paths], fingerprint(*paths)
    passed = cache_root() / "verified" / hashlib.sha256(repr(identity).encode()).hexdigest()
    if passed.exists():
        return
    for _ in in_parallel(lambda path: read_image(path).shape, paths, "Checking images"):
        pass
    with suppress(OSError):  # without a cache, the check just runs each time
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
