"""Every request to a URL, through fsspec: its driver, its retries, and errors that name the URL."""

import contextlib
import errno
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

Result = TypeVar("Result")
# The schemes of object stores, which have no folders to make, and the extra with each one's driver.
_BUCKETS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
# Seconds between attempts. The drivers of buckets retry by themselves, but not a spoilt answer.
_PAUSES = (0.1, 0.3, 1, 3)
_SILENT_SECONDS = 20
# S3 answers a HEAD request with an expired token by a bare 400.
_REFUSALS = ("400", "401", "403", "Forbidden", "NoCredentialsError", "InvalidToken")
_PASSING = ("408", "429", "500", "502", "503", "504")


class Entry(NamedTuple):
    """What is at a URL.

    Attributes:
        is_folder: Whether it is a folder, or a prefix of other keys.
        size: In bytes. A web server's listing gives none.
        version: A number that changes when the file does.
    """

    is_folder: bool
    size: int | None = None
    version: int = 0


class EndsEarly(OSError):
    """Fewer bytes came than were asked for."""


class Unclear(PermissionError):
    """A web server's answer may mean that it lacks the file: a 403, or a page in its place."""


def scheme(url: str) -> str:
    return url.partition("://")[0]


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_top(url: str) -> bool:
    """Tells whether the URL is that of a whole bucket or web server."""
    return (is_web(url) or scheme(url) in _BUCKETS) and url.rstrip("/").count("/") <= 2


def _file_system(url: str) -> Any:
    """Returns the driver with the user's own settings. fsspec keeps one for each process."""
    import fsspec

    name = scheme(url)
    options: dict[str, Any] = {"use_listings_cache": False}
    if is_web(url):
        import aiohttp

        # Ranges count the bytes as stored, even where a server calls a .gz file an encoding.
        options["client_kwargs"] = {
            "auto_decompress": False,
            "skip_auto_headers": ["Accept-Encoding"],
            "timeout": aiohttp.ClientTimeout(
                sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS
            ),
            **fsspec.config.conf.get("http", {}).get("client_kwargs", {}),
        }
    return fsspec.filesystem(name, **options)


def require_driver(url: str) -> None:
    """Raises a ValueError that says what to install, unless URLs of that kind can be opened."""
    import fsspec

    try:
        fsspec.get_filesystem_class(name := scheme(url))
    except ImportError as error:
        extra = _BUCKETS.get(name)
        remedy = f"In the project's folder, run: pip install '.[{extra}]'" if extra else error
        raise ValueError(f"{url} needs a driver that is not installed. {remedy}") from None
    except ValueError:
        raise ValueError(
            f"{url} is of an unknown kind. URLs begin with s3://, gs://, https://, memory:// or "
            "another protocol of fsspec."
        ) from None


def _causes(error: BaseException | None) -> Iterator[Any]:
    while error is not None:
        yield error
        error = error.__cause__


def _reason(error: BaseException) -> str:
    """Returns a code or a class's name. A driver's own words may quote a key or a signed URL."""
    for each in _causes(error):
        if isinstance(response := getattr(each, "response", None), dict):
            return str(response.get("Error", {}).get("Code"))
        # Those of gcsfs and of aiohttp.
        if status := getattr(each, "code" if type(each).__name__ == "HttpError" else "status", 0):
            return str(status)
    return "Forbidden" if str(error).startswith("Forbidden") else type(each).__name__


def _is_absence(url: str, error: Exception) -> bool:
    # The HTTP driver calls every failure a missing file, and keeps the truth as its cause.
    if is_web(url) and error.__cause__:
        return _reason(error) in ("404", "410")
    return isinstance(error, FileNotFoundError) and _reason(error) != "NoSuchBucket"


def _explained(url: str, error: Exception) -> OSError:
    reason = _reason(error)
    if _is_absence(url, error):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    if isinstance(error, FileExistsError):
        return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), url)
    if reason == "NoSuchBucket":  # No FileNotFoundError, which callers take for an empty folder.
        return OSError(f"{url}: there is no such bucket. Check its name, and the endpoint.")
    if isinstance(error, PermissionError) or reason in _REFUSALS:
        kind = Unclear if is_web(url) and reason == "403" else PermissionError
        return kind(
            f"{url}: access was refused ({reason}). Check that the credentials are set, have not "
            f"expired, and allow this{'' if is_web(url) else ', as well as listing the folder'}."
        )
    if isinstance(error, EndsEarly) or reason in ("416", "InvalidRange"):
        return EndsEarly(f"{url} ends too soon: it is cut off, or was replaced while being read.")
    return OSError(
        f"{url}: the request failed ({reason}). Check the address, the network, and the driver's "
        "settings."
    )


def _may_pass(url: str, error: Exception) -> bool:
    reason = _reason(error)
    if not is_web(url):
        return reason in ("EndsEarly", "FlexibleChecksumError", "ConditionalRequestConflict")
    return reason in _PASSING or not (reason.isdigit() or _is_absence(url, error))


def decoded(url: str) -> str:
    """Returns a web address with its names as a folder has them. An encoded slash stays.

    >>> decoded("http://h/a%20b/c%2Fd"), _encoded("http://h/50% #1/c%2Fd")
    ('http://h/a b/c%2Fd', 'http://h/50%25%20%231/c%2Fd')
    """
    return "%2F".join(unquote(part, errors="surrogateescape") for part in re.split("%2[Ff]", url))


def _encoded(url: str) -> str:
    parts = (quote(os.fsencode(part), "/:@[]!$&'()*,;=") for part in url.split("%2F"))
    return "%2F".join(parts)


def _request(url: str, action: Callable[[Any, str], Result]) -> Result:
    """Calls the action with the driver and the URL as that wants it."""
    target, pauses = _encoded(url) if is_web(url) else url, iter(_PAUSES)
    while True:
        try:
            return action(_file_system(url), target)
        except Exception as error:  # Each driver has classes of its own.
            if not (_may_pass(url, error) and (pause := next(pauses, 0))):
                raise _explained(url, error) from None
        time.sleep(pause)


def _entry(details: dict[str, Any]) -> Entry:
    keys = ("ETag", "etag", "Last-Modified", "mtime", "created")
    version = zlib.crc32(str([details.get(key) for key in keys]).encode())
    return Entry(details["type"] == "directory", details["size"], version)


def look_up(url: str) -> Entry:
    """Returns what is there now, or raises FileNotFoundError."""
    if is_top(url):
        if not is_web(url):
            with contextlib.suppress(FileNotFoundError):
                listing(url)  # Only this tells a missing bucket from a missing file.
        return Entry(True, 0)
    details = _request(url, lambda files, target: files.info(target))
    if is_web(url) and details.get("mimetype") == "text/html":
        if details["url"].endswith("/"):
            return Entry(True, 0)
        raise Unclear(f"{url}: the server sent a web page. Give the address of the file itself.")
    entry = _entry(details)
    return entry._replace(size=len(read(url))) if entry.size is None else entry


def listing(folder: str) -> dict[str, Entry]:
    """Returns all that is directly in a folder, by name; of a web server, what its page links."""
    start = os.path.join(folder, "")
    if is_top(folder) and folder.endswith("://"):
        return {}
    found = _request(start, lambda files, target: files.ls(target, detail=True))
    entries, prefix = {}, start.partition("://")[2].lstrip("/")
    for details in found:
        path = details["name"].rpartition("://")[2].strip("/")
        if is_web(folder):
            if "?" in path or "#" in path:  # Such as a link that sorts the page.
                continue
            path = decoded(path).replace("/./", "/")
        name = path.removeprefix(prefix)
        inside = path.startswith(prefix) and name not in ("", ".", "..") and "/" not in name
        # A bucket may have an object and a prefix of one name.
        if inside and (name not in entries or details["type"] != "directory"):
            entries[name] = _entry(details)
    return entries


def read(url: str, least: int = 0) -> bytes:
    """Returns a whole file, which is known to have at least so many bytes, in one request."""
    options = {"max_concurrency": 1} if _BUCKETS.get(scheme(url)) == "s3" else {}

    def attempt(files: Any, target: str) -> bytes:
        if len(data := files.cat_file(target, **options)) < least:
            raise EndsEarly
        return data

    return _request(url, attempt)


def read_range(url: str, start: int, stop: int) -> bytes:
    """Returns those bytes; or more, the whole file, from a web server that ignores ranges."""

    def attempt(files: Any, target: str) -> bytes:
        data = files.cat_file(target, start=start, end=stop)
        if len(data) != stop - start and len(data) < stop:
            raise EndsEarly
        return data

    return _request(url, attempt)


def write(url: str, data: bytes, *, only_new: bool = False) -> None:
    """Writes a whole file, which appears at once or not at all."""
    options = {"mode": "create"} if only_new else {}
    _request(url, lambda files, target: files.pipe_file(target, data, **options))


def upload(path: str, url: str) -> None:
    _request(url, lambda files, target: files.put_file(path, target))


def copy(source: str, url: str) -> None:
    """Copies a file within its store, so that the bytes do not pass this machine."""
    _request(url, lambda files, target: files.cp_file(source, target))


def remove(url: str) -> None:
    # Not `rm`, which would take brackets and stars in a name for a pattern.
    _request(url, lambda files, target: files.rm_file(target))


def make_folders(url: str) -> None:
    if scheme(url) not in _BUCKETS:  # There it would make a bucket out of a typing mistake.
        _request(url, lambda files, target: files.makedirs(target, exist_ok=True))


def remove_empty_folder(url: str) -> None:
    if scheme(url) not in _BUCKETS:
        _request(url, lambda files, target: files.rmdir(target))
