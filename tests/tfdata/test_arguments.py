"""An argument of the wrong kind is an error that names it, and is never taken for something."""

import numpy as np
import pytest

import tfrecord_mnist as tm

from helpers import write_numbered

SHARED = [
    {"shuffle": "no"},
    {"shuffle": None},
    {"drop_remainder": "False"},
    {"preload": 2},
    {"preload": 1.0},
    {"seed": "1"},
    {"start_step": 1.0},
    {"subset": slice(0, 0.8)},
]
IN_TENSORFLOW = [*SHARED, {"dynamic_sharding": "no"}, {"input_context": (0, 2)}]
WORKERS = [{"worker": each} for each in [(0.5, 2), (0, 2.0), (True, 2), 1, (0, 1, 2), "01"]]
FOR_IMAGES = [{"planar": "no"}, {"label_key": 0}, {"image_key": ["image_raw"]}, {"preprocess": 0}]


def batches(files, *arguments, **options):
    return tm.Records(files).batches(*arguments, **options)


@pytest.mark.parametrize(
    ("reader", "cases"),
    [
        (tm.input_fn, IN_TENSORFLOW + FOR_IMAGES),
        (tm.read_features, [*IN_TENSORFLOW, {"features": ["label"]}]),
        (batches, SHARED + WORKERS),
    ],
)
def test_readers_refuse_arguments_of_the_wrong_kind(path, reader, cases):
    write_numbered(path, 10)
    for options in cases:
        with pytest.raises(ValueError, match=next(iter(options))):
            reader(path, 4, **options)
    assert len(list(reader(path, np.int64(4), drop_remainder=np.True_, preload=np.False_))) == 2
