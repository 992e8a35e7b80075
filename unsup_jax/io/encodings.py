"""Text in any encoding to UTF-8."""

import codecs
import contextlib
import io
import itertools
import re

import numpy as np

from unsup_jax.io.mapped import Content

SAMPLE_LINES, SAMPLE_BYTES = 1000, 2**16
WESTERN = "cp1252"
FOREIGN_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][@-\xff]*")


def decode(data: Content, encoding: str | None) -> tuple[Content, str]:
    """`data` as UTF-8 without a byte-order mark, and the encoding that it had."""
    if encoding is None and b"\0" not in data[:16]:
        with contextlib.suppress(UnicodeDecodeError):
            is_ascii = np.frombuffer(data, np.uint8).max(initial=0) < 128
            return data if is_ascii else _as_utf8(data, "utf-8"), "utf-8"
    encoding = encoding or _detect(bytes(data))
    try:
        return _as_utf8(data, encoding), encoding
    except LookupError:
        raise ValueError(f"--encoding {encoding} is no known encoding") from None


def _as_utf8(data: Content, encoding: str) -> Content:
    text = str(data, encoding)
    if encoding == "utf-8" and data[:3] != codecs.BOM_UTF8:
        return data
    return text.encode().removeprefix(codecs.BOM_UTF8)


def _detect(data: bytes) -> str:
    if b"\0" in data[:SAMPLE_BYTES]:  # UTF-16, UTF-32, or no text at all
        return next(iter(_confidences(data)))
    # Rows of numbers drown the few words that tell one code page from another.
    lines = itertools.islice(itertools.filterfalse(bytes.isascii, io.BytesIO(data)), SAMPLE_LINES)
    words = FOREIGN_WORD.findall(b"".join(lines))
    if 2 * sum(word.decode(errors="ignore").encode() == word for word in words) >= len(words):
        return "utf-8"  # a file of two encodings, whose error then names the line
    found = _confidences(sample := b" ".join(dict.fromkeys(words)))
    best = next(iter(found))
    is_clear = found[best] > found.get(WESTERN, 0) + 0.02 and sum(b > 127 for b in sample) > 3
    return best if is_clear else WESTERN


def _confidences(sample: bytes) -> dict[str, float]:
    """chardet's candidates, the best first."""
    import chardet  # slow to load, and most files are UTF-8

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect_all(
        sample[:SAMPLE_BYTES], ignore_threshold=True, encoding_era=era, compat_names=False
    )
    if found[0]["encoding"] is None:
        raise ValueError("it is not text in a usual encoding; see --encoding")
    return {str(each["encoding"]): each["confidence"] for each in found}
