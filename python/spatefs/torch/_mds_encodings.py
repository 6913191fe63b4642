"""Decodes the columns of MDS samples. Bad data raises an exception, and never reads astray."""

import io
import json
import pickle
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

Decoder = Callable[[bytes], Any]

# By the code that an array stores if its column does not fix the type.
NUMBER_TYPES = {
    8: "uint8",
    9: "int8",
    16: "uint16",
    17: "int16",
    18: "float16",
    32: "uint32",
    33: "int32",
    34: "float32",
    64: "uint64",
    65: "int64",
    66: "float64",
}
# Writers put any image's bytes in a `jpeg` column. But some of Pillow's other formats run programs.
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")


def split(data: bytes, start: int, sizes: list[int]) -> list[bytes]:
    """Cuts all of `data` from `start` on into pieces of these sizes."""
    bounds = list(accumulate(sizes, initial=start))
    if bounds[-1] != len(data):
        raise ValueError(f"its parts add up to {bounds[-1]} bytes, but it has {len(data)}")
    return [data[begin:end] for begin, end in pairwise(bounds)]


def decode_number(dtype: str, data: bytes) -> Any:
    (number,) = np.frombuffer(data, dtype)
    return number


def decode_array(dtype: str | None, shape: list[int] | None, data: bytes) -> Any:
    position = 0
    if dtype is None:
        dtype = NUMBER_TYPES[data[0]]
        position = 1
    if shape is None:
        axes, width = data[position] >> 2, 1 << (data[position] & 3)
        shape = np.frombuffer(data, f"<u{width}", axes, position + 1).tolist()
        position += 1 + axes * width
    # The copy is aligned and writable, as torch wants it.
    return np.frombuffer(data, dtype, offset=position).reshape(shape).copy()


def decode_image(data: bytes) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)


def decode_pixels(data: bytes) -> Any:
    from PIL import Image

    width, height, mode_bytes = struct.unpack_from("<III", data)
    mode, pixels = data[12 : 12 + mode_bytes], data[12 + mode_bytes :]
    # Pillow allocates before it looks at the data.
    if max(width, 1) * max(height, 1) > 8 * len(data):
        raise ValueError(f"{len(pixels)} bytes cannot hold {width} by {height} pixels")
    return Image.frombytes(mode.decode(), (width, height), pixels)


def decode_list(decode: Decoder, start: int, data: bytes) -> list[Any]:
    (count,) = struct.unpack_from("<I", data, start)
    sizes = np.frombuffer(data, "<u4", count, start + 4).tolist()
    return [decode(piece) for piece in split(data, start + 4 + 4 * count, sizes)]


DECODERS: dict[str, Decoder] = {
    "bytes": lambda data: data,
    "str": bytes.decode,
    "int": lambda data: struct.unpack("<q", data)[0],
    **{dtype: partial(decode_number, dtype) for dtype in NUMBER_TYPES.values()},
    "str_int": int,
    "str_float": float,
    "str_decimal": lambda data: Decimal(data.decode()),
    "json": json.loads,
    "pkl": pickle.loads,
    "pil": decode_pixels,
    "jpeg": decode_image,
    "png": decode_image,
    "jpeg_array": partial(decode_list, decode_image, 0),
    "jpegarray": partial(decode_list, decode_image, 0),
    "list[pil]": partial(decode_list, decode_pixels, 4),
    "list[jpeg]": partial(decode_list, decode_image, 4),
    "list[png]": partial(decode_list, decode_image, 4),
}


@lru_cache(maxsize=1024)
def decoder_for(encoding: str) -> Decoder | None:
    """None for an encoding that is not known. It is for the caller to refuse `pkl`."""
    name, _, details = encoding.partition(":")
    if name != "ndarray":
        return DECODERS.get(encoding)
    dtype, _, axes = details.partition(":")
    lengths = axes.split(",") if axes else []
    if dtype not in ("", *NUMBER_TYPES.values()) or not all(n.strip().isdecimal() for n in lengths):
        return None
    return partial(decode_array, dtype or None, [int(length) for length in lengths] or None)
