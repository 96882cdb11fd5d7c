"""Whether a source's splits may join those that stay in a directory, and under which labels."""

import dataclasses
import os

from tfrecord_mnist import storage
from tfrecord_mnist.errors import first_few
from tfrecord_mnist.format.schema import FILE_NAME_KEY, LABEL_KEYS
from tfrecord_mnist.sources import base
from tfrecord_mnist.sources.relabelling import Relabelled
from tfrecord_mnist.store import class_maps, finding, names
from tfrecord_mnist.store.names import TRAIN, VALIDATION
from tfrecord_mnist.store.splits import file_of, split_in
from tfrecord_mnist.write.appending import other_features, refuse_known_files
from tfrecord_mnist.write.casting import ColumnDoesNotFit, Recast
from tfrecord_mnist.write.digests import Contents
from tfrecord_mnist.write.directory import Arriving, Directory, arriving

# Published sets have some examples in two splits. A set that was split anew has most there.
_MOST_SHARED = 1 / 3
_NOT_FORM = (*LABEL_KEYS, FILE_NAME_KEY)
_SAY_TRAIN = "if it is the training split that goes with it, pass --split train"
_ONE_RUN = "to give all splits one dtype, name all their files as the source of one run"


def _split_in_name(path: str) -> str | None:
    """Returns the split that a source's name mentions, certain or not."""
    folder, name = storage.split(path)
    of_file = None if storage.is_folder(path) else os.path.basename(folder).lower()
    return split_in(path) or names.split_mentioned(name) or names.SPLIT_WORDS.get(of_file or "")


def names_splits(source: finding.Files | None, found: base.Source) -> bool:
    """Tells whether a source says which splits it has, rather than count as training data."""
    if source is None or list(found.splits) != [TRAIN]:
        return True
    return all(split_in(path) == TRAIN for path in finding.absolute_paths(source))


def doubts_on_split(
    source: finding.Files, old: Directory, new: Arriving, overwrite: bool
) -> list[str]:
    """Notes training data that is named like another split, or raises if it would replace any."""
    for path in finding.absolute_paths(source) if list(new) == [TRAIN] else ():
        if (split := _split_in_name(path)) in (None, TRAIN):
            continue
        replaces = TRAIN in old.manifests and not overwrite
        if replaces and 2 * old.contents(TRAIN).found_in(new[TRAIN]()).sum() <= len(
            old.contents(TRAIN)
        ):
            raise FileExistsError(
                f"{path} may be a {split} split, or new training data that replaces "
                f"{old.path(TRAIN)}. Say which with --split {split} or --split train."
            )
        return [f"Took {path} as training data. If it is a {split} split, pass --split {split}."]
    return []


def _classes(contents: Contents, class_names: dict[int, str]) -> dict[int, str]:
    """Returns a split's classes by label. One without a name goes by its number."""
    tally = contents.survey.tallies.get(contents.survey.label_key or "")
    labels = tally.counts if tally else ()
    return {label: class_names.get(label, str(label)) for label in sorted(labels) if label >= 0}


def _differing(theirs: dict[int, str], ours: dict[int, str], numbers: dict[int, int]) -> str:
    """Names the classes that only one side has, given what each of our labels is among theirs."""
    matched = set(numbers.values())
    only = {
        "it has": [name for label, name in theirs.items() if label not in matched],
        "the source has": [name for label, name in ours.items() if numbers[label] not in theirs],
    }
    parts = [f"only {who} the classes {first_few(some)}" for who, some in only.items() if some]
    return ", and ".join(parts) or "the two number their classes differently"


def _features(contents: Contents) -> dict[str, tuple[str, tuple[int | None, ...]]]:
    """Returns the kind and shape of all but the label and the file's name."""
    found = contents.survey.features.items()
    return {key: (each.kind, each.shape) for key, each in found if key not in _NOT_FORM}


def _in_dtypes_of(old: Directory, source: base.Source, append: bool) -> base.Source:
    """Returns a table's splits in the dtypes of an older split that would stay beside them."""
    cut_anew = [VALIDATION] if TRAIN in source.splits and old.validation_was_cut else []
    for split, described in old.manifests.items():
        if (
            described
            and not described.survey.image_key
            and (append or split not in (*source.splits, *cut_anew))
        ):
            dtypes = {
                k: each.dtype for k, each in described.survey.features.items() if each.numeric
            }
            splits = {name: Recast(each, dtypes) for name, each in source.splits.items()}
            return dataclasses.replace(source, splits=dict(splits))
    return source


class Joining:
    """Compares a source with the splits of a directory, reading each of them once at most.

    Args:
        old: The directory.
        source: What is to be written there.
        new: The contents of each of the source's splits.
        stated: Whether the user said which split the source is.
        named: Whether the source's own names tell which splits it has.
        append: Whether the splits of the same name stay too, and are added to.
    """

    def __init__(
        self,
        old: Directory,
        source: base.Source,
        new: Arriving,
        *,
        stated: bool,
        named: bool,
        append: bool = False,
    ) -> None:
        self._old, self._given, self._stated, self._append = old, source, stated, append
        self._named = stated or named or append
        self._source = _in_dtypes_of(old, source, append)
        new = new if self._source is source else arriving(self._source)
        self._new = {name: each for name, each in new.items() if name not in source.in_place}

    def _has_mixed_sizes(self) -> bool:
        """In such a directory, a small split may have images of one size by chance."""
        splits = map(self._old.contents, filter(self._old.is_intact, self._old.manifests))
        return any(each.survey.image_key and not each.image_shape for each in splits)

    def _other_form(self, old: Contents, new: Contents) -> str | None:
        if bool(old.survey.image_key) != bool(new.survey.image_key):
            return "only one of the two holds images"
        differ = old.image_shape and new.image_shape and old.image_shape != new.image_shape
        if differ and not self._has_mixed_sizes():
            own, other = ("x".join(map(str, each.image_shape or ())) for each in (old, new))
            files = all(isinstance(each, base.Named) for each in self._given.splits.values())
            hint = f"; --image_size {own} scales them to match"
            can_match = files and own.endswith(("x1", "x3"))
            return f"its images are {own}, and the new ones {other}{hint if can_match else ''}"
        theirs, ours = _features(old).keys(), _features(new).keys()
        least = 1 if old.survey.image_key else len(theirs | ours) / 2
        if theirs and ours and len(theirs & ours) < least:
            return f"only one of the two has the features {first_few(sorted(theirs ^ ours))}"
        for key, feature in old.survey.features.items():
            kinds = feature.kind, new.survey.features.get(key, feature).kind
            if kinds[0] != kinds[1] and "none" not in kinds:
                return f"its {key!r} is stored as {kinds[0]}, and the new as {kinds[1]}; {_ONE_RUN}"
        return None

    def _other_classes(self, split: str, new: Contents) -> str | None:
        known, own = self._old.class_names(split), self._source.class_names
        theirs, ours = known or _classes(self._old.contents(split), {}), _classes(new, own)
        if not theirs or not ours:
            return None
        numbers, both = class_maps.numbers_in(theirs, ours)
        added, differ = both.keys() - theirs.keys(), _differing(theirs, ours, numbers)
        if added and bool(known) != bool(own):
            # Only one side has names, so nothing shows that its numbers mean the same.
            named, plain = (known, ours) if known else (own, theirs)
            numerals = {str(label) for label in plain}.intersection(named.values())
            if numerals or not plain.keys() <= named.keys():
                return differ
            hint = "if the numbers stand for those names, say which split this is with --split"
            return None if self._stated else f"{differ}; {hint}"
        # Numbers of which none repeats may count examples rather than classes.
        disjoint = not self._append and len(added) == len(ours) and (own or len(ours) < len(new))
        if disjoint or (own and not known and numbers != {k: k for k in numbers}):
            return differ
        if not self._named and theirs.keys() - set(numbers.values()):
            return f"{differ}; {_SAY_TRAIN}"
        return None

    def _overlap(self, old: Contents, new: Contents) -> str | None:
        smaller, larger = sorted([old, new], key=len)
        shared = int(smaller.found_in(larger).sum())
        what = f"{shared:,} examples are in both"
        if shared > _MOST_SHARED * len(smaller):
            # A table of few distinct rows has them in every split.
            chance = max(
                s.repeated_share for s in (new, *map(self._old.contents, self._old.manifests))
            )
            if shared > (chance + (1 - chance) * _MOST_SHARED) * len(smaller):
                return what
        if self._named:
            return None
        if shared:
            return f"{what}; {_SAY_TRAIN}"
        if not self._comparable(old, new):
            return f"the source may hold the same examples in another form; {_SAY_TRAIN}"
        return None

    def _comparable(self, old: Contents, new: Contents) -> bool:
        """Tells whether an example that is in both would have the same bytes in both."""
        forms = [(each.image_shape, each.image_forms, _features(each)) for each in (old, new)]
        if forms[0][:2] != forms[1][:2] or not (old.image_forms or forms[0] == forms[1]):
            return False
        if TRAIN in self._old.manifests and self._old.is_intact(TRAIN):
            return bool(new.found_in(self._old.contents(TRAIN)).any())
        return new.image_forms <= {"raw"}  # An image file changes whenever it is saved again.

    def objection(self, split: str) -> str | None:
        """Returns why one of the directory's splits may not belong with the new ones, if so."""
        if not self._new:
            return None
        if not self._old.is_intact(split):
            return "it is empty or damaged"
        old = self._old.contents(split)
        for name, contents in self._new.items():
            try:
                new = contents()
            except ColumnDoesNotFit as error:
                return f"{error}; {_ONE_RUN}"
            if reason := (
                self._other_form(old, new)
                or (other_features(old, new) if self._append and name == split else None)
                or self._other_classes(split, new)
                or self._overlap(old, new)
            ):
                return reason
        return None

    def joined(self, staying: list[str]) -> base.Source:
        """Returns the source under the class map and dtypes of the splits that stay, or raises."""
        if not staying:
            return self._given
        notes, instead = [], " in place of --append" if self._append else ""
        if self._append:
            if self._given.in_place:
                raise FileExistsError(f"The source is part of {self._old.folder} already.")
            refuse_known_files(self._old, self._given, self._new)
        for split in staying:
            if reason := self.objection(split):
                raise FileExistsError(
                    f"{self._old.path(split)} would stay, but may not belong with "
                    f"{self._source.description}: {reason}. To replace the whole set, pass "
                    f"--overwrite{instead}; or write to another directory."
                )
            for name, new in self._new.items():
                if shared := int(new().found_in(self._old.contents(split)).sum()):
                    notes.append(f"{shared:,} examples of {name} are also in {file_of(split)}.")
        source = dataclasses.replace(self._source, notes=self._source.notes + notes)
        maps = ((self._old.path(split), self._old.class_names(split)) for split in staying)
        known = class_maps.merged(maps, class_maps.renumber_in_place(self._old.folder))
        return self._relabelled(source, known) if known else source

    def _relabelled(self, source: base.Source, known: dict[int, str]) -> base.Source:
        own = source.class_names
        for new in () if own else self._new.values():
            # Folders called 1 and 2 are numbers alone, but names beside a folder called x.
            own = own | {k: v for k, v in _classes(new(), {}).items() if v in known.values()}
        numbers, both = class_maps.numbers_in(known, own)
        splits, notes = source.splits, []
        moved = any(label != number for label, number in numbers.items())
        surveys = [new().survey for new in self._new.values()]
        vectors = any("label" in each.features and not each.label_key for each in surveys)
        boxes = any("boxes" in each.features and not each.label_key for each in surveys)
        if (vectors and both != known) or (moved and (vectors or boxes)):
            raise FileExistsError(
                f"The classes of {source.description} are {first_few(own.values(), 6)}, but those "
                f"in {self._old.folder} are {first_few(known.values(), 6)}. Boxes and vectors are "
                "not renumbered, so give both the same classes in the same order."
            )
        if moved:
            splits = {name: Relabelled(split, {0: numbers}) for name, split in splits.items()}
            notes.append("The classes are numbered as in the splits that stay.")
        if added := {label: name for label, name in both.items() if label not in known}:
            listed = first_few((f"{name} is {label}" for label, name in added.items()), 10)
            notes.append(f"New classes: {listed}.")
        return dataclasses.replace(
            source, splits=splits, class_names=both, notes=source.notes + notes
        )
