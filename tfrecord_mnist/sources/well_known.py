"""The class names of well-known sets whose files carry none."""

import re
import string
import zlib

import numpy as np

_MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
EMNIST = {
    "byclass": dict(enumerate(string.digits + string.ascii_uppercase + string.ascii_lowercase)),
    "bymerge": dict(enumerate(_MERGED)),
    "balanced": dict(enumerate(_MERGED)),
    "letters": dict(enumerate(string.ascii_lowercase, start=1)),
    "digits": {},
    "mnist": {},
}
_FASHION = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
FASHION_MNIST = dict(enumerate(_FASHION.split(",")))
KMNIST = dict(enumerate(["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]))
# These sets use MNIST's file names. By the count and CRC-32 of a split's label bytes:
_BY_LABELS = {
    (60_000, 0x2ED6E46A): FASHION_MNIST,
    (10_000, 0x242BC73F): FASHION_MNIST,
    (60_000, 0x2B63B9C1): KMNIST,
}


def emnist_part(file_name: str) -> str | None:
    """Returns the part of EMNIST that a file is named after. Such files are stored transposed.

    >>> emnist_part("emnist-letters-test.csv"), emnist_part("mnist_test.csv")
    ('letters', None)
    """
    match = re.search(f"(?<![a-z])emnist[-_]({'|'.join(EMNIST)})[-_]", file_name.lower())
    return match[1] if match else None


def recognised(file_name: str, labels: np.ndarray | None) -> dict[int, str]:
    """Returns the class names of a split that its name or its very labels give away."""
    if part := emnist_part(file_name):
        return EMNIST[part]
    if labels is None:
        return {}
    return _BY_LABELS.get((len(labels), zlib.crc32(labels.astype(np.uint8).data)), {})
