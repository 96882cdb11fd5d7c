"""Telling from a file's first bytes why it is not what its name promises."""

import re

from tfrecord_mnist.errors import DataError

HEAD_BYTES = 1024
_ARCHIVES = (b"PK\x03\x04", b"7z\xbc\xaf", b"Rar!\x1a")
_SAVE = "save its images and labels with np.savez(file, images, labels), and convert that"
# How they begin, what they are, and the way round.
_FOREIGN = [
    (
        rb"\x80[\x02\x03][]}(c\x8a]|\x80[\x04\x05]\x95",
        "a Python pickle, which is never opened because it can run code",
        "For CIFAR, use --source cifar10 or cifar100, or the binary version. Else, if you trust "
        f"it, load it with pickle.load, {_SAVE}",
    ),
    (rb"MATLAB 7\.3", "a MATLAB 7.3 file", f"Open it with h5py.File, {_SAVE}"),
    (rb"MATLAB \d", "a MATLAB file", f"Load it with scipy.io.loadmat, {_SAVE}"),
    (rb"\x89HDF\r\n", "an HDF5 file", f"Open it with h5py.File, {_SAVE}"),
    (
        rb"ARROW1\0",
        "an Arrow or Feather file",
        "Pass pyarrow.feather.read_table(file) to tfrecord_mnist.write_features",
    ),
    (
        rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
        "JSON",
        "Load it with json, and pass a dict per example to tfrecord_mnist.write_features",
    ),
]


def failed_download(head: bytes) -> str | None:
    """Says what a file is, if it is one of the things that a failed download leaves.

    >>> failed_download(b"404: Not Found")
    "a server's error message ('404: Not Found')"
    """
    text = head[:HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").strip()
    lower = text.lower()
    if not head:
        return "empty"
    if lower.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, which `git lfs pull` replaces with the data"
    if lower.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--")):
        return "a web page (HTML or XML)"
    refusals = (b"not found", b"forbidden", b"access denied", b"unauthorized")
    if len(text) < 200 and b"\n" not in text and any(words in lower for words in refusals):
        return f"a server's error message ({text.decode(errors='replace')!r})"
    return None


def unreadable(head: bytes) -> str | None:
    """Says what a file is, if it is a failed download or an archive."""
    if head.startswith(_ARCHIVES) or head[257:265].startswith((b"ustar\0", b"ustar  \0")):
        return "an archive or a spreadsheet"
    return failed_download(head)


def download_again(path: str, what: str) -> DataError:
    return DataError(f"{path} is {what}. Download or copy the file itself again.")


def refuse_foreign(path: str, head: bytes) -> None:
    for start, what, way_round in _FOREIGN:
        if re.match(start, head):
            raise DataError(f"{path} cannot be converted: it is {what}. {way_round}.")


def refuse_unreadable(path: str, head: bytes) -> None:
    refuse_foreign(path, head)
    if what := failed_download(head):
        raise download_again(path, what)
    if what := unreadable(head):
        raise DataError(f"{path} is {what}. Unpack it, or save it as CSV, and convert the result.")
