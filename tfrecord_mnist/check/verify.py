"""`verify`: every checksum of every file, and the manifest."""

import collections
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from tfrecord_mnist import storage
from tfrecord_mnist.check import salvage
from tfrecord_mnist.errors import DataError
from tfrecord_mnist.format import framing
from tfrecord_mnist.parallel import Progress
from tfrecord_mnist.remote import listings
from tfrecord_mnist.store import class_maps, finding, fingerprints, manifest, names
from tfrecord_mnist.store.names import TEST, TRAIN, VALIDATION


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing that is wrong with a file.

    Attributes:
        path: The file's path.
        what: What is wrong, as a phrase that follows the path. `str(problem)` gives both.
        stretch: If records are damaged, it has the first one's `record` number, and the `offset`
            and `length` of the damaged bytes. Otherwise it is None.
    """

    path: str
    what: str
    stretch: salvage.Stretch | None = None

    @classmethod
    def of(cls, path: str, stretch: salvage.Stretch) -> "Problem":
        what = (
            f"record {stretch.record:,}{' or so' * stretch.estimated}, at byte {stretch.offset:,}, "
            f"{stretch.what} ({stretch.length:,} bytes unreadable"
        )
        if stretch.lost > 1:
            what += f", about {stretch.lost:,} records"
        if stretch.nested:
            what += f"; {stretch.nested:,} framed pieces within were taken for its content"
        return cls(path, what + ")", stretch)

    def __str__(self) -> str:
        return f"{self.path}: {self.what}"


@dataclass(frozen=True)
class Verification:
    """The result of `verify`, which counts as true only if nothing is wrong.

    Attributes:
        records: The number of intact records in each file, by path.
        problems: Everything that is wrong, in the order of the files.
        without_manifest: The files that have no manifest. If one was truncated exactly between
            two records, that cannot be detected.
        notes: Sentences about valid files that may still cause trouble.
    """

    records: dict[str, int]
    problems: list[Problem]
    without_manifest: list[str]
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def survivors(files: finding.Files, problems: list[Problem]) -> list[finding.Selection]:
    """Selects files like `finding.find_splits`, but notes an unreadable manifest and goes on."""

    def load(folder: str, split: str) -> manifest.Manifest | None:
        try:
            return manifest.load(folder, split)
        except manifest.Invalid as error:
            path = os.path.join(folder, names.manifest_name(split))
            problems.append(Problem(path, f"is not a valid manifest: {error.__cause__}"))
            return None

    return finding.find_splits(files, load=load)


class FileCheck:
    """Reads one file, and holds it to its manifest.

    Attributes:
        problems: Complete once `blocks` has ended, as are the others.
        notes: As in `Verification`.
        records: How many are intact.
        stale: Whether the manifest evidently describes another file.
    """

    def __init__(self, path: str, entry: manifest.Shard | None, *, unlisted: bool) -> None:
        self.path, self.entry, self.stale = path, entry, unlisted
        self.records = 0
        self.notes: list[str] = []
        self.problems = [Problem(path, "is not among its manifest's shards")] if unlisted else []

    def blocks(self) -> Iterator[framing.Block]:
        """Yields the intact records."""
        crc, cutter = 0, fingerprints.Cutter() if self.entry and self.entry.window else None
        for found in salvage.walk(self.path):
            if isinstance(found, framing.Block):
                self.records += len(found)
                crc = framing.crc32c(found.data, crc) if self.entry else 0
                if cutter:
                    cutter.add(found)
                yield found
            elif isinstance(found, salvage.Members):
                self.notes.append(
                    f"{self.path} is {found.count:,} compressed streams end to end, and TensorFlow "
                    "may stop before the last. `tfrecord_mnist repair` writes them as one."
                )
            elif isinstance(found, str):
                self.problems.append(Problem(self.path, found))
            else:
                self.problems.append(Problem.of(self.path, found))
        if entry := self.entry:
            blocks = (cutter.window, cutter.finish()) if cutter else (None, None)
            same_records = (crc, *blocks) == (entry.crc32c, entry.window, entry.blocks)
            if what := self._difference(entry, same_records):
                self.stale = self.records >= entry.records and not same_records
                self.problems.append(Problem(self.path, what))

    def _difference(self, entry: manifest.Shard, same_records: bool) -> str | None:
        if self.records != entry.records:
            return f"has {self.records:,} intact records, but its manifest says {entry.records:,}"
        if not same_records:
            return "holds other records than its manifest describes"
        size = storage.size(self.path)
        # A plain file is its records, which have just been compared.
        same = size == entry.file_bytes and (
            not entry.compression or manifest.fingerprint(self.path, size) == entry.fingerprint
        )
        if not same and not self.problems:
            return "holds the right records, but is not byte for byte the file in its manifest"
        return None


def file_checks(selection: finding.Selection) -> list[FileCheck]:
    described = selection.manifest
    entries = {shard.name: shard for shard in described.shards} if described else {}
    return [
        FileCheck(
            selection.path(name), entries.get(name), unlisted=bool(entries) and name not in entries
        )
        for name in selection.names
    ]


def missing_shards(selection: finding.Selection) -> list[Problem]:
    return [Problem(selection.path(name), "is missing") for name in selection.missing]


@listings.remembered()
def index_problem(selection: finding.Selection) -> Problem | None:
    """Tells if the split needs an index and has no valid one."""
    path = selection.path(names.index_name(selection.split))
    parts = manifest.index_parts(selection.manifest, path).values() if selection.manifest else ()
    needed = [(part, entry) for entry, part in parts if not entry.record_bytes]
    if None in storage.each(lambda each: manifest.read_index(*each, afresh=True), needed, at=path):
        return Problem(path, "is missing, damaged or stale; `tfrecord_mnist index` rebuilds it")
    return None


def _class_map_problems(selections: list[finding.Selection]) -> Iterator[Problem]:
    """Yields one for each folder whose train, validation and test splits disagree on a class."""
    usual = [split + names.SUFFIX for split in (TRAIN, VALIDATION, TEST)]
    by_folder = collections.defaultdict(list)
    for each in selections:
        if each.manifest and each.split in usual:
            by_folder[each.folder].append((each.split, each.manifest.class_names))
    for folder, maps in by_folder.items():
        try:
            class_maps.merged(maps, class_maps.renumber_in_place(folder))
        except DataError as error:
            yield Problem(folder, f"its splits have different class maps. {error}")


@listings.remembered()
def verify(files: finding.Files, *, progress: Progress | None = None) -> Verification:
    """Checks every record of some TFRecord files, and their manifests and indexes.

    It checks both checksums of each record, and each block's fingerprints in the manifest. Damage
    is reported in the result, and raises nothing.

    Args:
        files: A path, a split's name, a glob, a folder, or a list of them.
        progress: Called now and then with the number of bytes checked so far, and their total.

    Returns:
        The problems, and the number of intact records in each file. `ok` tells whether all is well.

    Raises:
        FileNotFoundError: No file matches.
        DataError: A split is in the middle of an update, or its manifest is from a later release.
    """
    result = Verification({}, [], [], [])
    selections = survivors(files, result.problems)
    checks = list(map(file_checks, selections))
    paths = [check.path for some in checks for check in some]
    sizes = dict(
        zip(paths, storage.each(storage.size, paths, at=max(paths, default="")), strict=True)
    )
    done, total, lock = 0, sum(sizes.values()), threading.Lock()

    def run(check: FileCheck) -> FileCheck:
        left = sizes[check.path]

        def advance(count: int) -> None:
            nonlocal done, left
            with lock:
                done, left = done + count, left - count
                if progress and count:
                    progress(done, total)

        try:
            for block in check.blocks():
                advance(min(len(block.data), left))
        except (DataError, OSError) as error:  # Such as a bad disk; go on to the other files.
            check.problems.append(Problem(check.path, f"could not be read: {error}"))
        advance(left)
        return check

    for selection, some in zip(selections, checks, strict=True):
        result.problems.extend(missing_shards(selection))
        for check in storage.each(run, some, at=selection.folder):
            result.records[check.path] = check.records
            result.problems.extend(check.problems)
            result.notes.extend(check.notes)
            if not selection.manifest:
                result.without_manifest.append(check.path)
        if problem := index_problem(selection):
            result.problems.append(problem)
    result.problems.extend(_class_map_problems(selections))
    return result
