"""Which of UTF-8, UTF-16 and Windows-1252 a data file or a config is in.

charset_normalizer cannot keep to these three reliably. It goes by samples of the text, so it takes a table with a few
rows in Cyrillic for Windows-1252, refuses a short one full of £ or ½, and may take short UTF-8 for UTF-16.
"""

import codecs
import re
from typing import IO

from ordray import storage

_CHUNK = 1 << 20


def detect(stream: IO[bytes]) -> str | None:
    """None for text in another script's encoding, which would decode as Windows-1252 too, into nonsense."""
    sample = stream.read(_CHUNK)
    if marked := storage.marked_encoding(sample):
        return marked
    even_zeros, odd_zeros = sample[0:40:2].count(0), sample[1:40:2].count(0)  # in UTF-16, half of each ASCII letter
    if abs(even_zeros - odd_zeros) > 4 or re.match(rb"[\t-~]\0|\0[\t-~]", sample):
        return "utf-16-le" if odd_zeros > even_zeros else "utf-16-be"

    while sample and sample.isascii():
        sample = stream.read(_CHUNK)
    sample += stream.read(_CHUNK)
    if _is_mostly_utf8(sample):
        return "utf-8"
    # Western accents stand alone among ASCII letters. Other scripts come in runs.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    return None if 2 * sum(run for run in runs if run > 3) > sum(runs) else "cp1252"


def _is_mostly_utf8(sample: bytes) -> bool:
    """A stray byte is then an error on its line, and does not garble every accent in the file."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample, final=len(sample) < _CHUNK)
    broken = text.count("\ufffd") - sample.count("\ufffd".encode())
    return 2 * broken <= len(text) - len(text.encode("ascii", "ignore"))
