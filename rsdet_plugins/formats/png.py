"""Tiles as PNG. With ISA-L's deflate that takes a third of OpenCV's time, for smaller files."""

import struct

import numpy as np
from isal import isal_zlib

_RGB, _MINUS_ABOVE = 2, 2  # PNG's numbers for the colour type and the filter


def _chunk(kind: bytes, data: bytes) -> bytes:
    checksum = isal_zlib.crc32(data, isal_zlib.crc32(kind))
    return b"".join([struct.pack(">I", len(data)), kind, data, struct.pack(">I", checksum)])


def encode_png(rgb: np.ndarray) -> bytes:
    """Return a (height, width, 3) 8-bit RGB image as the bytes of a PNG file."""
    height, width, _ = rgb.shape
    rows, lines = rgb.reshape(height, -1), np.empty((height, 1 + 3 * width), np.uint8)
    lines[:, 0], lines[0, 1:] = _MINUS_ABOVE, rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    header = struct.pack(">IIBBBBB", width, height, 8, _RGB, 0, 0, 0)
    chunks = (b"IHDR", header), (b"IDAT", isal_zlib.compress(lines.data, 1)), (b"IEND", b"")
    return b"".join([b"\x89PNG\r\n\x1a\n", *(_chunk(*chunk) for chunk in chunks)])
