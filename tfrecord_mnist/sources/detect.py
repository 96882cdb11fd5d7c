"""Working out what a source is, and opening it with the module for that kind."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterator
from typing import Any

from tfrecord_mnist import storage
from tfrecord_mnist.errors import DataError, first_few, one_of
from tfrecord_mnist.format import signatures
from tfrecord_mnist.images.suffixes import is_picture_name
from tfrecord_mnist.parallel import Progress
from tfrecord_mnist.remote import listings
from tfrecord_mnist.sources import base, catalogue, content, idx, kinds
from tfrecord_mnist.sources.kinds import ARCHIVE_SUFFIX, KINDS
from tfrecord_mnist.store import finding, names, recognising
from tfrecord_mnist.store.names import is_clutter
from tfrecord_mnist.store.splits import USUAL, split_in

# Those given, by name. Each kind checks its own.
Options = dict[str, Any]
_BINARY_OPTIONS = {"header_bytes", "label_bytes", "planar"}
_MOST_PREVIEWS, _SMALL_TABLE_BYTES = 100, 2**20


def _kind_of_file(path: str, options: Options) -> str:
    """Returns the kind of a file that is not TFRecords."""
    if kind := kinds.of_name(os.path.basename(path)):
        return kind
    if ARCHIVE_SUFFIX.search(path):
        return "images"
    head = content.head_of(path)
    if idx.starts_so(head):
        return "idx"
    if head.startswith(b"PAR1"):
        return "parquet"
    signatures.refuse_foreign(path, head)
    if re.search(r"\.(txt|data|dat|tab)(\.gz|\.xz)?$", path.lower()) and b"\0" not in head:
        return "csv"
    if "shape" in options:
        return "binary"
    content.refuse_unreadable(path)
    raise DataError(
        f"{path} is none of {kinds.ALL_DESCRIBED}. If it is, say which with source_type."
    )


def _entries(folder: str) -> Iterator[tuple[str, bool]]:
    """Yields the visible names in a folder, and whether each is a folder."""
    return ((name, inside) for name, inside in storage.entries(folder) if not is_clutter(name))


def _listing(folder: str) -> tuple[dict[str, list[str]], list[str]]:
    """Returns a folder's files by kind (of its images, only a few), and its subfolders."""
    files: dict[str, list[str]] = {}
    folders = []
    for name, is_folder in _entries(folder):
        if is_folder and not idx.is_named_so(name):
            folders.append(os.path.join(folder, name))
        elif len(files.get("images", ())) > _MOST_PREVIEWS and is_picture_name(name):
            continue
        elif kind := kinds.of_name(name):
            files.setdefault(kind, []).append(os.path.join(folder, name))
    return {kind: sorted(paths) for kind, paths in files.items()}, sorted(folders)


def _below(folders: list[str], levels: int = 3) -> tuple[str, str] | None:
    """Returns the nearest of these or their subfolders that holds any source, and its kind."""
    deeper = []
    for folder in folders if levels else ():
        readable = storage.is_url(folder) or os.access(folder, os.R_OK)
        files, inside = _listing(folder) if readable else ({}, [])
        if files:
            return folder, min(files, key=list(KINDS).index)
        deeper += inside
    return _below(deeper, levels - 1) if deeper else None


def _has_images(folder: str, levels: int = 8) -> bool:
    subfolders = []
    for name, is_folder in _entries(folder):
        if is_folder:
            subfolders.append(os.path.join(folder, name))
        elif is_picture_name(name):
            return True
    return levels > 1 and any(_has_images(each, levels - 1) for each in subfolders)


def _names_images(table: str, images: list[str]) -> bool:
    """Tells a table of labels for a few images from one that they only illustrate."""
    if not images or storage.size(table) > _SMALL_TABLE_BYTES:
        return False
    from tfrecord_mnist.sources import label_tables

    return label_tables.is_about(storage.read_bytes(table), table, images)


def _packs_images(path: str) -> bool:
    from tfrecord_mnist.sources.archives import Archive

    try:
        return any(is_picture_name(name.decode("latin-1")) for name in Archive(path).names)
    except DataError:
        return False


def _image_archives(folder: str) -> list[str]:
    paths = (os.path.join(folder, name) for name, _ in _entries(folder))
    return sorted(
        p for p in paths if ARCHIVE_SUFFIX.search(p) and storage.is_file(p) and _packs_images(p)
    )


def _refuse_missing_parts(folder: str, paths: list[str]) -> None:
    """A download may have stopped between two files such as train-00000-of-00004.parquet."""
    found = (re.fullmatch(r"(?s)(.*)-[0-9]{5}-of-([0-9]{5})\b[^/]*", path) for path in paths)
    for (start, total), count in collections.Counter(m.groups() for m in found if m).items():
        if count < int(total):
            raise DataError(
                f"{folder} has {count:,} of the {int(total):,} files {start}-*. Add the others, or "
                "name those that are there as the source."
            )


def _in_folder(folder: str, asked: str | None) -> tuple[str, list[str]]:
    """Returns the kind of source that a folder is, and its paths."""
    files, folders = _listing(folder)
    if asked == "images":
        return asked, [folder] if _has_images(folder) else _image_archives(folder) or [folder]
    if "idx" in files and asked in (None, "idx"):
        return "idx", files["idx"]
    for each in recognising.split_folders(folder):
        for kind, paths in _listing(each)[0].items():
            files.setdefault(kind, []).extend(paths if kind != "images" else [])
    loose = files.pop("images", [])
    # A few pictures beside data files are previews, and a table beside images describes them.
    of_images = not asked and (
        len(loose) > _MOST_PREVIEWS
        or any(map(_has_images, folders))
        or any(_names_images(table, loose) for table in files.get("csv", ()))
    )
    if asked in (None, "tfrecords") and not of_images:
        records = set(recognising.files_in(folder))
        files = {k: rest for k, some in files.items() if (rest := sorted(set(some) - records))}
        files |= {"tfrecords": sorted(records)} if records else {}
    if asked:
        visible = [os.path.join(folder, name) for name, inside in _entries(folder) if not inside]
        if not files.get(asked) and not visible:
            raise DataError(f"There are no {asked} files in {folder}. Check the path.")
        return asked, files.get(asked) or sorted(visible)
    if of_images or (loose and not files):
        files["images"] = [folder]
    if files.keys() <= {"csv"} and (archives := _image_archives(folder)):
        return "images", archives + files.get("csv", [])
    if len(files) > 1 and "csv" in files and (of_images or not any(map(split_in, files["csv"]))):
        del files["csv"]
    if len(files) > 1:
        raise DataError(
            f"{folder} holds several kinds of data ({', '.join(files)}). Choose one with "
            "source_type, or name its files."
        )
    if files:
        return files.popitem()
    if below := _below(folders):
        if below == (os.path.join(folder, "data"), "parquet"):  # As on Hugging Face.
            return "parquet", _listing(below[0])[0]["parquet"]
        raise DataError(
            f"{folder} is a level too high: the {below[1]} files are in {below[0]}. Name that."
        )
    content.refuse_foreign_in(folder)
    held = first_few(sorted(name for name, _ in _entries(folder))) or "nothing"
    raise DataError(
        f"{folder} has no examples: it holds {held}. A source is {kinds.ALL_DESCRIBED}."
    )


def _expanded(path: str) -> list[str]:
    """Returns the files that an argument means. A name that exists is never a pattern."""
    storage.refuse_dangling_link(path)
    if storage.exists(path):
        return [path]
    folder, name = storage.split(path)
    matches = [os.path.join(folder, shard) for shard in finding.splits_in(folder).get(name, ())]
    found = [
        match
        for match in matches or storage.glob(path)
        if _is_idx(match) or not (storage.is_folder(match) or _is_bookkeeping(match))
    ]
    if not found:
        raise FileNotFoundError(
            f"There is no file or folder {path}. Check the path, or name one of "
            f"{', '.join(catalogue.ENTRIES)}."
        )
    return sorted(found)


def _is_bookkeeping(path: str) -> bool:
    folder, name = storage.split(path)
    return names.is_companion(name) or any(map(names.is_staging, (name, os.path.basename(folder))))


def _is_idx(path: str) -> bool:
    return idx.is_named_so(os.path.basename(path))


def _others_in(folder: str, taken: set[str], directory: str) -> Iterator[str]:
    """Yields the files and subfolders of a folder from which nothing is taken, but for output."""
    parents = {storage.split(path)[0] for path in taken}
    for name, is_folder in _entries(folder):
        path = os.path.join(folder, name)
        is_output = path == directory or (folder == directory and name.endswith(names.SUFFIX))
        if path in parents:
            yield from _others_in(path, taken, directory)
        elif not (path in taken or is_output or _is_bookkeeping(path)):
            yield path + "/" * is_folder


def _locate(
    arguments: list[str], directory: str, asked: str | None, options: Options
) -> tuple[str, list[str], list[str]]:
    """Returns the kind of source, the paths to open it with, and those that are left out."""
    asked = asked or ("binary" if _BINARY_OPTIONS & options.keys() else None)
    asked = asked or ("images" if {"labels", "max_boxes"} & options.keys() else None)
    data = [path for path in arguments if not _is_bookkeeping(path)] or arguments
    meant = {argument: _expanded(argument) for argument in data}
    folders = [path for path in meant if storage.is_folder(path) and not _is_idx(path)]
    loose = [path for argument in meant if argument not in folders for path in meant[argument]]
    records = set(recognising.among(loose) if asked in (None, "tfrecords") else ())
    by_kind: dict[str, list[str]] = {}
    others: list[str] = []
    for argument, paths in meant.items():
        if argument in folders:
            # A folder of box files is no source by itself.
            of_targets = (
                len(folders) > 1 and not _below([argument]) and any(map(_has_images, folders))
            )
            kind, files = _in_folder(argument, asked or ("images" if of_targets else None))
            if kind == "parquet":
                _refuse_missing_parts(argument, files)
            by_kind.setdefault(kind, []).extend(files)
            if files != [argument]:  # A folder of images counts for itself.
                others += _others_in(argument, set(files), directory)
            continue
        known = {p for p in paths if p in records or kinds.of_name(os.path.basename(p))}
        for path in paths:
            if known and path not in known:
                others.append(path)
                continue
            content.require_file(path)
            kind = "tfrecords" if path in records else asked or _kind_of_file(path, options)
            by_kind.setdefault(kind, []).append(path)
    if by_kind.keys() == {"images", "csv"}:  # The tables hold the labels.
        by_kind["images"] += by_kind.pop("csv")
    if len(by_kind) > 1:
        examples = " and ".join(f"{files[0]} ({kind})" for kind, files in by_kind.items())
        raise DataError(f"A source is of one kind, but this has {examples}. Convert them apart.")
    kind, files = by_kind.popitem()
    for path in files:
        content.require_file(path)
    # A folder, glob or split's name also says which shards ought to be there.
    paths = data if kind == "tfrecords" else list(dict.fromkeys(files))
    table = options.get("labels")
    files += [storage.absolute(table)] if isinstance(table, str | os.PathLike) else []
    return kind, paths, sorted(set(others) - set(files))


def _check_options(kind: str, request: base.Request, options: Options) -> None:
    allowed = KINDS[kind].open_source.__kwdefaults__ or {}
    if unknown := sorted(options.keys() - allowed.keys()):
        raise ValueError(
            f"{unknown[0]} does not apply to {request.name}, whose type is {kind}. Leave it out; "
            f"the options for that type are: {', '.join(allowed) or 'none'}."
        )


def _catalogue_name(source: Any, directory: str, options: Options) -> str | None:
    """A file or folder of the same name comes first, unless that is the output."""
    name = catalogue.canonical(source) if isinstance(source, str) else None
    if name not in catalogue.ENTRIES:
        return None
    local = os.path.exists(source) and not (directory + "/").startswith(
        storage.absolute(source) + "/"
    )
    return name if "source_url" in options or not local else None


def _open_named(name: str, request: base.Request, options: Options) -> base.Source:
    entry, request = catalogue.ENTRIES[name], dataclasses.replace(request, name=name)
    source_url, cache_dir = options.pop("source_url", None), options.pop("cache_dir", None)
    _check_options(entry.kind, request, options)
    if name == "mnist" and not source_url:
        if options:
            raise ValueError(f"{min(options)} does not apply to the bundled MNIST. Name a source.")
        return idx.open_mnist()
    from tfrecord_mnist.sources import downloads

    paths = downloads.fetch(entry, request.progress, source_url=source_url, cache_dir=cache_dir)
    data = [path for path in paths if KINDS[entry.kind].matches(os.path.basename(path))]
    found = KINDS[entry.kind].open_source(dataclasses.replace(request, paths=data), **options)
    return dataclasses.replace(
        found,
        description=f"{name}, kept in {os.path.dirname(paths[0])}",
        class_names=entry.class_names or found.class_names,
    )


def _open(
    source: finding.Files | None,
    request: base.Request,
    source_type: str | None,
    options: Options,
) -> base.Source:
    directory = request.directory
    if source is None:
        if source_type:
            raise ValueError("source_type needs a source.")
        paths = [] if "source_url" in options else idx.files_in(directory)
        if not paths:
            return _open_named("mnist", request, options)
        kind, shown, others = "idx", directory, list[str]()
    elif name := _catalogue_name(source, directory, options):
        return _open_named(name, request, options)
    else:
        if source == "":
            raise ValueError("source must be a path, a URL or a catalogue name.")
        arguments = finding.absolute_paths(source)
        kind, paths, others = _locate(arguments, directory, source_type, options)
        shown = first_few(arguments, 2)
    request = dataclasses.replace(request, name=shown, paths=paths)
    _check_options(kind, request, options)
    found = KINDS[kind].open_source(request, **options)
    if not others:
        return found
    listed = first_few(path.removeprefix(shown + "/") for path in others)
    note = f"Skipped other files and folders: {len(others):,} ({listed})."
    return dataclasses.replace(found, notes=[*found.notes, note])


@listings.remembered()
def open_source(
    source: finding.Files | None,
    directory: str,
    progress: Progress = lambda done, total: None,
    *,
    source_type: str | None = None,
    split: str | None = None,
    cuts_validation: bool = False,
    **options: object,
) -> base.Source:
    """Opens a source. With none: the IDX files in the directory, or else the bundled MNIST."""
    options = {name: value for name, value in options.items() if value is not None}
    one_of("source_type", source_type, (*KINDS, None))
    one_of("split", split, (*USUAL, None))
    request = base.Request("", [], directory, progress, cuts_validation)
    found = _open(source, request, source_type, options)
    if split is None or list(found.splits) == [split]:
        return found
    if len(found.splits) > 1:
        raise ValueError(
            f"There are several splits ({', '.join(found.splits)}) in {found.description}, so it "
            f"cannot be the {split} split alone. Leave split out, or name just one as the source."
        )
    if found.in_place:
        raise ValueError(
            f"The source is the {min(found.splits)} split of {directory}, which would then hold "
            "its examples twice. Leave split out, or write to another directory."
        )
    return dataclasses.replace(found, splits=dict.fromkeys([split], *found.splits.values()))
