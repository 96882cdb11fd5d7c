"""Fetching a catalogue entry into the cache. Only files with the right SHA-256 are kept."""

import contextlib
import hashlib
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, BinaryIO

import requests
import urllib3

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.parallel import Progress
from tfrecord_mnist.remote import cache
from tfrecord_mnist.sources import catalogue

_TIMEOUT_SECONDS = 30
# Twice the largest file of the catalogue.
_MOST_BYTES = 2**30
_CHUNK_BYTES = 2**18


@contextlib.contextmanager
def _staged(path: str) -> Iterator[BinaryIO]:
    """Gives a new file, with the umask's mode, that gets this path only if all goes well."""
    folder, name = os.path.split(path)
    with storage.staged(folder) as staging:
        with storage.open_write(part := os.path.join(staging, name)) as file:
            yield file
        storage.sync(part)


def _is_cached(path: str, sha256: str) -> bool:
    digest = hashlib.sha256()
    with contextlib.suppress(FileNotFoundError), storage.open_read(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest() == sha256


def _download(url: str, sha256: str, file: BinaryIO, progress: Progress) -> None:
    # "Content-Encoding: gzip" may describe a .gz file as it is, or a further layer around it.
    for decode in (False, True):
        digest = hashlib.sha256()
        file.truncate(file.seek(0))
        with requests.get(
            url, headers={"Accept-Encoding": "identity"}, stream=True, timeout=_TIMEOUT_SECONDS
        ) as response:
            if not response.ok:
                raise DataError(f"HTTP {response.status_code}")
            total = int(response.headers.get("Content-Length", 0))
            for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=decode):
                file.write(chunk)
                digest.update(chunk)
                if (done := file.tell()) > _MOST_BYTES:
                    raise DataError("it sends far more than the file's size")
                progress(done, max(total, done))
        if digest.hexdigest() == sha256:
            return
        if "Content-Encoding" not in response.headers:
            break
    raise DataError("it sent another file, with the wrong SHA-256")


def _fetch(name: str, sha256: str, mirrors: Sequence[str], folder: str, progress: Progress) -> str:
    path, failures = os.path.join(folder, name), []
    if _is_cached(path, sha256):
        return path
    for mirror in mirrors:
        try:
            with _staged(path) as file:
                _download(f"{mirror.rstrip('/')}/{name}", sha256, file, progress)
            return path
        except (ValueError, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            # Other messages than ours may quote the address, with its password.
            reason = error if isinstance(error, DataError) else type(error).__name__
            failures.append(f"{re.sub('//[^/]*@', '//', mirror)} ({reason})")
    raise OSError(
        f"Could not download {name} from {' or '.join(failures)}. Try again, name another mirror "
        f"with source_url, or put the file in {folder}."
    )


def _members(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields an archive's plain files."""
    if path.endswith(".zip"):
        with zipfile.ZipFile(path) as zipped:
            yield from ((name, zipped.open(name)) for name in zipped.namelist())
    else:
        with tarfile.open(path, "r|*") as tar:
            for member in tar:
                if member.isfile() and (stream := tar.extractfile(member)):
                    yield member.name, stream


def _extract(archive: str, wanted: Sequence[str], folder: str) -> None:
    """Writes members under the catalogue's own names, so the archive decides no path."""
    missing = {name for name in wanted if not os.path.exists(os.path.join(folder, name))}
    for member, stream in _members(archive) if missing else ():
        if (name := member.rpartition("/")[2]) in missing:
            with _staged(os.path.join(folder, name)) as file:
                shutil.copyfileobj(stream, file)
            missing.remove(name)
    if missing:
        raise DataError(f"{archive} holds no {min(missing)}. Unpack it, and name that folder.")


def fetch(
    entry: catalogue.Entry,
    progress: Progress,
    *,
    source_url: str | Sequence[str] | None,
    cache_dir: storage.PathLike | None,
) -> list[str]:
    """Returns the paths of an entry's files. Given mirrors of the user's, it asks no others."""
    mirrors = [source_url] if isinstance(source_url, str) else source_url or entry.mirrors
    for mirror in mirrors:
        if not mirror.lower().startswith(("http://", "https://")):
            raise ValueError(
                "source_url must begin with http:// or https://. For files on this machine, name "
                "their folder as the source."
            )
    folder = os.path.join(storage.absolute(cache_dir or cache.root()), entry.folder)
    if storage.is_url(folder):
        raise ValueError(f"cache_dir must be a local folder, not {cache_dir}.")
    os.makedirs(folder, exist_ok=True)
    paths = [_fetch(name, sha, mirrors, folder, progress) for name, sha in entry.files.items()]
    if not entry.members:
        return paths
    _extract(paths[0], entry.members, folder)
    return [os.path.join(folder, name) for name in entry.members]
