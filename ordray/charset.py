"""Detecting whether a data file or a config is in UTF-8, UTF-16 or Windows-1252.

charset_normalizer cannot keep to these three reliably. It goes by samples of the text, so it takes a table with a few
rows in Cyrillic for Windows-1252, refuses a short one full of £ or ½, and may take short UTF-8 for UTF-16.
"""

import codecs
import re
from typing import IO

from ordray import storage

_CHUNK_BYTES = 1 << 20


def detect(stream: IO[bytes]) -> str | None:
    """Return the name of the stream's encoding: the one its byte-order mark names, or UTF-8, UTF-16 or Windows-1252.

    Return None for text in another script's encoding, which would also decode as Windows-1252, but into nonsense.
    """
    sample = stream.read(_CHUNK_BYTES)
    if bom_encoding := storage.encoding_from_bom(sample):
        return bom_encoding
    even_zeros, odd_zeros = sample[0:40:2].count(0), sample[1:40:2].count(0)  # ASCII in UTF-16 is half zero bytes
    if abs(even_zeros - odd_zeros) > 4 or re.match(rb"[\t-~]\0|\0[\t-~]", sample):
        return "utf-16-le" if odd_zeros > even_zeros else "utf-16-be"

    while sample and sample.isascii():
        sample = stream.read(_CHUNK_BYTES)
    sample += stream.read(_CHUNK_BYTES)
    if _is_mostly_utf8(sample):
        return "utf-8"
    # Western accents stand alone among ASCII letters. Other scripts come in runs.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    return None if 2 * sum(run for run in runs if run > 3) > sum(runs) else "cp1252"


def _is_mostly_utf8(sample: bytes) -> bool:
    """Return whether at least half of the sample's non-ASCII characters are valid UTF-8.

    A stray byte in such a file is then an error on its line, and does not garble every accent in the file.
    """
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample, final=len(sample) < _CHUNK_BYTES)
    broken = text.count("\ufffd") - sample.count("\ufffd".encode())
    return 2 * broken <= len(text) - len(text.encode("ascii", "ignore"))
