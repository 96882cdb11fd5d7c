"""What each folder of an image source is: a split, a class, a place for masks, or a wrapper."""

import collections
import os
import re
from dataclasses import dataclass

from tfrecord_mnist.errors import first_few
from tfrecord_mnist.sources.image_files import Account, Files, Folder
from tfrecord_mnist.store.names import SPLIT_WORDS

# Beside the places in `USUAL`, for an image whose split nothing names.
NO_SPLIT = -1
_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages"}
# A folder's name that has no other words says nothing of a class.
_PLAIN_WORDS = _IMAGE_WORDS | {
    *("data", "dataset", "set", "files", "photos", "pictures", "frames", "input", "inputs"),
    *("jpeg", "jpg", "png", "unknown", "unlabeled", "unlabelled"),
}
TARGET_WORDS = {
    *("mask", "masks", "label", "labels", "annotation", "annotations", "boxes", "gt", "trimaps"),
    *("ground", "truth", "groundtruth", "segmentation", "segmentations", "segmentationclass"),
}


def words(name: str) -> list[str]:
    """Returns the words and numbers in a name.

    >>> words("trainLabels_2017"), words("JPEGImages")
    (['train', 'labels', '2017'], ['jpegimages'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])(?!Class)", " ", name).lower()
    return re.findall(r"t10k|[^\W\d_]+|\d+", spaced)


def split_named(name: str) -> str | None:
    """Returns the one split that a name mentions, if any."""
    found = {SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


def without_role(name: str) -> tuple[str, ...]:
    """Returns the words that a folder of images has in common with that of their targets.

    >>> without_role("train_images"), without_role("trainMasks"), without_role("labels")
    (('train',), ('train',), ())
    """
    own = (word for word in words(name) if word not in _PLAIN_WORDS and word not in TARGET_WORDS)
    return tuple(SPLIT_WORDS.get(word, word) for word in own)


def _own_words(name: str) -> tuple[str, ...]:
    """Returns a name's words other than numbers, splits and those that any folder may have."""
    own = (word for word in words(name) if word not in _PLAIN_WORDS and word not in SPLIT_WORDS)
    return tuple(word for word in own if not word.isdigit())


def _is_plain(name: str) -> bool:
    return not _own_words(name) and any(not word.isdigit() for word in words(name))


def _holds_masks(folder: Folder, parent: Folder) -> bool:
    """Tells masks/ beside images/ from a class, such as mask/ beside no_mask/."""
    if TARGET_WORDS.isdisjoint(words(folder.name)):
        return False
    beside = [each for each in parent.illustrated if TARGET_WORDS.isdisjoint(words(each.name))]
    if not beside:
        return len(parent.pictures) >= folder.count / 2
    return any(
        (_is_plain(each.name) or not _IMAGE_WORDS.isdisjoint(words(each.name)))
        and without_role(folder.name) in (without_role(each.name), ())
        for each in beside
    )


@dataclass
class Part:
    """The images that lie directly in one folder.

    Attributes:
        folder: That one.
        split: The one that the folders above it name, if any.
        steps: The folders above it that may make up its class.
        leading: How many of the first steps have no other beside them, and may be mere wrappers.
    """

    folder: Folder
    split: str | None
    steps: tuple[str, ...]
    leading: int


class Tree:
    """Sorts out the folders of some sources.

    Args:
        files: Of those sources.
        tops: Each one's top folder, with the split that its place or name gives it.
        account: Is told what is left out.
        as_classes: Whether folders that could be something else are classes.
        of_targets: A folder that is said to hold masks or box files.

    Attributes:
        parts: All the images, but for masks.
        masks: The folders that hold those.
        outer: The folders that lie in no class, and so may hold a table.
        doubts: Why the folders may not be classes, in case they are taken for that.
    """

    def __init__(
        self,
        files: Files,
        tops: list[tuple[Folder, str | None]],
        account: Account,
        *,
        as_classes: bool = False,
        of_targets: Folder | None = None,
    ) -> None:
        self._files, self._account = files, account
        self._as_classes, self._of_targets = as_classes, of_targets
        self.parts: list[Part] = []
        self.masks: list[Folder] = []
        self.outer: list[Folder] = []
        self.doubts: list[str] = []
        above = Folder.of(b"", "", [], [top for top, _ in tops])
        kept = self._without_masks(above) if len(tops) > 1 else above.children
        # Sources such as cats/ and dogs/ have nothing but their own names to go by.
        bare = [top for top, split in tops if top in kept and not (split or top.illustrated)]
        for top, split in tops:
            named = len(bare) > 1 and top in bare and not _is_plain(top.name)
            if named:
                self.doubts.append(f"{first_few(each.name for each in bare)} may be classes")
            if top in kept:
                self._walk(top, split, (top.name,) * named, 0)
            elif not top.count:
                self.outer += top.walk()
        own = {
            (p.split, p.steps[p.leading :]): p.folder for p in self.parts if len(p.folder.pictures)
        }
        twice = [
            (folder, own[split, steps[start:]])
            for (split, steps), folder in own.items()
            for start in range(1, len(steps))
            if (split, steps[start:]) in own
        ]
        if len({folder.name for folder, _ in twice}) > 1:  # Many downloads hold all data twice.
            inner, outer = (files.path(each.path) for each in twice[0])
            self.doubts.append(
                f"{inner} may be a copy of {outer}; if so, name {os.path.dirname(inner)} alone"
            )

    def _without_masks(self, folder: Folder) -> list[Folder]:
        """Returns a folder's children with images, and sets those with masks aside."""
        found = [each for each in folder.illustrated if _holds_masks(each, folder)]
        if self._of_targets in folder.children:
            found = [each for each in folder.children if each in found or each is self._of_targets]
        elif self._as_classes:
            found = []
        self.masks += found
        kept = [each for each in folder.illustrated if each not in found]
        images = [each for each in kept if each.name.lower() in _IMAGE_WORDS]
        if found and images:
            self._skip([each for each in kept if each not in images], "beside images and masks")
            return images
        if (
            images
            and len(kept) > 1
            and not all(split_named(e.name) for e in kept if e not in images)
        ):
            self.doubts.append(f"{self._files.path(images[0].path)} is not named like a class")
        return kept

    def _skip(self, folders: list[Folder], where: str) -> None:
        for each in folders:
            self._account.skip(f"images in other folders {where}", each.all_pictures())

    def _splits(self, folder: Folder, children: list[Folder]) -> dict[Folder, str]:
        """Returns those of some folders that are splits, and not classes that sound like one."""
        named = {each: split for each in children if (split := split_named(each.name))}
        if len(children) == 1:
            return named if _is_plain(children[0].name) else {}
        # seg_train goes with seg_test, but train_station not with test_tube.
        if len({_own_words(each.name) for each in named} - {()}) > 1:
            named = {each: split for each, split in named.items() if _is_plain(each.name)}
        others = [each for each in children if each not in named]
        several = len(set(named.values())) > 1
        deep = any(each.illustrated for each in named)
        if not others:
            return named if several or all(_is_plain(each.name) for each in named) else {}
        if self._as_classes and not (several and deep):
            return {}
        if several and (deep or any(_is_plain(e.name) or _alike(e, named) for e in others)):
            self._skip(others, "beside the splits")
            return named
        if several or (deep and any(_is_plain(each.name) for each in named)):
            self.doubts.append(
                f"{self._files.path(folder.path)} holds {first_few((e.name for e in children), 6)}"
                ", of which only some are named like splits (train, val and test)"
            )
        return {}

    def _walk(
        self, folder: Folder, split: str | None, steps: tuple[str, ...], leading: int
    ) -> None:
        outer = leading == len(steps)
        if outer:
            bare = [each for child in folder.children if not child.count for each in child.walk()]
            self.outer += [folder, *bare]
        children = self._without_masks(folder)
        own = len(folder.pictures)
        mostly_own = 2 * own > own + sum(child.count for child in children)
        if mostly_own and not outer:  # A class keeps the few images in its subfolders.
            parts = [folder, *(each for child in children for each in child.walk())]
            self.parts += [Part(each, split, steps, leading) for each in parts]
            return
        splits = self._splits(folder, children) if children else {}
        if not outer and len(set(splits.values())) < 2 and split:
            splits = {}
        if own and splits and not mostly_own:
            self._account.skip("images beside the splits", folder.pictures.tolist())
        elif own:
            self.parts.append(Part(folder, split, steps, leading))
        for child in splits or children:
            if splits:
                # A class may be called like the split that it is alone in.
                again = outer and split is not None and len(splits) == 1 and not child.illustrated
                inner = splits[child] if not again or split == splits[child] else split
                self._walk(child, inner, steps + (child.name,) * again, leading + again)
            else:
                wraps = child.illustrated or _is_plain(child.name) or child.name == folder.name
                lone = outer and len(children) == 1 and bool(wraps)
                self._walk(child, split, (*steps, child.name), leading + lone)

    def classes(self) -> list[str | None]:
        """Returns the class of each part, such as "cat" or "Greek/alpha"; None if it has none.

        A folder counts only if it tells classes apart, in its own split or in another.
        """
        known = {part.steps[part.leading] for part in self.parts if part.steps[part.leading :]}
        paths = []
        for part in self.parts:
            first = next((i for i in range(part.leading) if part.steps[i] in known), part.leading)
            paths.append(part.steps[first:])
        branches = collections.defaultdict(set)
        for path in paths:
            for depth, step in enumerate(path):
                branches[path[:depth]].add(step)
        return [
            "/".join(s for i, s in enumerate(path) if not i or len(branches[path[:i]]) > 1) or None
            for path in paths
        ]


def _alike(other: Folder, splits: dict[Folder, str]) -> bool:
    """Tells whether a folder is named in the manner of some splits, as unlabeled2017 is."""
    shared = set.intersection(*(set(words(each.name)) for each in splits))
    return not shared.isdisjoint(words(other.name))
