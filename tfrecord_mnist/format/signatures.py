"""Telling from a file's first bytes why it is not what its name promises."""

from tfrecord_mnist.errors import DataError

HEAD_BYTES = 1024
_ARCHIVES = (b"PK\x03\x04", b"7z\xbc\xaf", b"Rar!\x1a")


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


def refuse_unreadable(path: str, head: bytes) -> None:
    if what := failed_download(head):
        raise download_again(path, what)
    if what := unreadable(head):
        raise DataError(f"{path} is {what}. Unpack it, or save it as CSV, and convert the result.")
