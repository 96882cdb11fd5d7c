"""Class maps, which give each label a name. The splits of one data set share one."""

from collections.abc import Iterable

from tfrecord_mnist.errors import DataError

ClassMap = dict[int, str]


def merged(maps: Iterable[tuple[object, ClassMap]]) -> ClassMap:
    """Returns the one map that covers all, given each with its owner; or says where two differ."""
    names: dict[int, tuple[str, object]] = {}
    labels: dict[str, tuple[set[int], object]] = {}
    for owner, class_names in maps:
        own: dict[str, set[int]] = {}  # ImageNet, for one, has two classes of one name.
        for label, name in class_names.items():
            own.setdefault(name, set()).add(label)
            if (first := names.setdefault(label, (name, owner)))[0] != name:
                raise DataError(
                    f"Label {label} is {name!r} in {owner}, but {first[0]!r} in {first[1]}. "
                    "Convert them together, or one after the other into one directory."
                )
        for name, numbers in own.items():
            if (other := labels.setdefault(name, (numbers, owner)))[0].isdisjoint(numbers):
                raise DataError(
                    f"Class {name!r} is label {min(numbers)} in {owner}, but {min(other[0])} in "
                    f"{other[1]}. Convert them together, or one after the other into one directory."
                )
    return {label: name for label, (name, _) in sorted(names.items())}


def numbers_in(known: ClassMap, own: ClassMap) -> tuple[dict[int, int], ClassMap]:
    """Returns what each of a split's own labels becomes in a known map, and the classes it adds.

    >>> numbers_in({0: "a", 1: "b", 2: "c"}, {0: "c", 1: "d", 2: "1_b"})
    ({0: 2, 1: 3, 2: 1}, {3: 'd'})
    """
    # Class folders such as 1_b keep their number only where none is missing.
    by_name = {f"{label}_{name}": label for label, name in known.items()}
    by_name |= {name: label for label, name in known.items()}
    numbers, added, free = {}, {}, max(known) + 1
    for label, name in sorted(own.items()):
        if name not in by_name:
            by_name[name], added[free], free = free, name, free + 1
        numbers[label] = label if known.get(label) == name else by_name[name]
    return numbers, added
