"""`Loader`: batches of images and targets for NumPy, PyTorch and JAX, without TensorFlow."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tfrecord_mnist import limits, parallel
from tfrecord_mnist.errors import DataError, flag, none_or, whole_number
from tfrecord_mnist.images import augmenting
from tfrecord_mnist.images.batching import BadExample, Executor
from tfrecord_mnist.images.cropping import Cropper
from tfrecord_mnist.images.layout import find_layout, output_shape
from tfrecord_mnist.images.shapes import ImageSize, parse_size
from tfrecord_mnist.images.targets import UNLABELLED, LabelKey
from tfrecord_mnist.images.transform import Transform
from tfrecord_mnist.read import order, stream
from tfrecord_mnist.read.recycling import Recycler
from tfrecord_mnist.store.finding import Files
from tfrecord_mnist.store.shards import ShardSet, numbers_at
from tfrecord_mnist.store.tables import decode_block

# A thread's job holds about this many bytes of pixels, and at least one image. A few milliseconds
# of work hide what a job costs in Python, and let a loop that is left early end at once.
_JOB_BYTES = 3 * 2**20
# More small images than this leave the cache: 32x32x3 took a quarter longer at 1,024.
_MOST_JOB_RECORDS = 512
# Batches' worth of jobs that may be done or under way while the consumer works.
_BATCHES_AHEAD = 2
_STATE_KEYS = ("seed", "records", "passes", "position")


class _Stretch(NamedTuple):
    """Whole batches that jobs fill in: their images, and their edges here and in the stream."""

    images: np.ndarray
    edges: list[int]
    stream_edges: list[int]


def _checked_dtype(dtype: DTypeLike) -> str:
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype)
    name = name.removeprefix("torch.")
    if name not in ("float32", "uint8"):
        raise ValueError(f"dtype must be float32 or uint8, not {dtype!r}.")
    return name


def _joined(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    is_array = isinstance(parts[0], np.ndarray)
    return np.concatenate(parts) if is_array else list(itertools.chain.from_iterable(parts))


class Loader:
    """Gives `(images, targets)` batches as writable NumPy arrays: `input_fn` without TensorFlow.

    Each loop over it is one pass, with a new shuffle of the whole set and new random draws. Both
    follow from the seed, the number of the pass and the position in it, and from nothing else.
    Threads read, decode and transform a few batches ahead, and end when the loop does.

    Args:
        files: A path, a split's name, a glob, a folder, or a list of them.
        batch_size: The number of examples in a batch, over all workers together.
        transform: How to crop, resize, augment and normalise each image.
        shuffle: Whether each epoch is a new shuffle of the whole set.
        num_epochs: How many epochs one pass has. None never ends, and has no `len()`.
        seed: Fixes the shuffled orders and the random transforms. None is 0.
        drop_remainder: Whether to drop a short last batch.
        subset: The records to read: a slice, a bool for each, or their numbers, which may repeat.
        start_step: The batch at which the first loop begins, counted on through the passes.
        worker: `(rank, world)`: gives this process its even slice of every batch. All take the
            same number of steps, and no slice is empty: where the last batch would have fewer
            examples than there are workers, the one before takes them.
        channels_first: Whether images are `[batch, depth, height, width]`, as PyTorch wants them,
            or `[batch, height, width, depth]`.
        dtype: float32 for pixels from 0 to 1, or uint8 for them as stored.
        threads: How many threads read and decode. None is one for each core.
        preload: Whether to keep the records in memory. "auto" does for sets of up to
            512 MiB. The batches are the same either way.
        image_size: A side, `(height, width)` or `(height, width, depth)` to stretch each image to,
            before the transform. For raw pixels whose records give no size, it states that size.
        image_key: The feature that holds the image, if not a usual one.
        label_key: The target: any feature, a list of them for a dict, or "" for -1 throughout.
        planar: Whether raw pixels come channel by channel, where the file does not show it.

    Raises:
        FileNotFoundError: Nothing matches.
        ValueError: An argument is out of range, or the transform would not suit the targets.
        DataError: The files are empty, damaged or stale, or do not say enough. A loop can raise
            this too, with the file and the record.
    """

    def __init__(
        self,
        files: Files,
        batch_size: int = 128,
        *,
        transform: Transform | None = None,
        shuffle: bool = True,
        num_epochs: int | None = 1,
        seed: int | None = None,
        drop_remainder: bool = False,
        subset: order.Subset = None,
        start_step: int | None = None,
        worker: tuple[int, int] = (0, 1),
        channels_first: bool = False,
        dtype: DTypeLike = np.float32,
        threads: int | None = None,
        preload: order.Preload = "auto",
        image_size: ImageSize = None,
        image_key: str | None = None,
        label_key: LabelKey = None,
        planar: bool | None = None,
    ) -> None:
        none_or("transform", transform, Transform, "a tfrecord_mnist.Transform")
        transform = transform or Transform()
        self._asked = asked = order.Order(
            batch_size=batch_size,
            shuffle=shuffle,
            num_epochs=num_epochs,
            seed=seed,
            start_step=start_step,
            drop_remainder=drop_remainder,
            subset=subset,
            preload=preload,
        )
        self._batch_size, self._seed = asked.batch_size, asked.seed or 0
        self._rank, self._world = order.checked_worker(worker, asked.batch_size)
        self._dtype = _checked_dtype(dtype)
        threads = limits.cores() if threads is None else threads
        self._threads = whole_number("threads", threads, at_least=1)

        self._shards = shards = ShardSet.of(files)
        self._rows = asked.rows(shards)
        self._total = asked.num_epochs and asked.num_epochs * len(self._rows)
        self._check_total()
        self._layout = layout = find_layout(
            shards, image_key=image_key, label_key=label_key, image_size=image_size, planar=planar
        )
        shape = output_shape(shards, layout, image_size, transform, self._dtype)
        cropper = Cropper(transform, parse_size(image_size), shape, layout.dtype)
        self._executor = Executor(layout, cropper, flag("channels_first", channels_first))
        self._image_shape = (shape[2], *shape[:2]) if channels_first else shape
        self._preloads = stream.preloads(shards, self._rows, layout.keys, asked)
        self._memory = Recycler(_BATCHES_AHEAD + 3)  # And one each: begun, in use, and just used.
        self._loaded: stream.Loaded | None = None

        step = asked.start_step or 0
        passes, step = (0, step) if self._total is None else divmod(step, len(self))
        # Each is a pass and a position in it: where the next loop begins, and where this one is.
        self._next = self._reached = passes, step * self._batch_size

    def _check_total(self) -> None:
        if self._total is None:
            return
        if self._asked.drop_remainder:
            order.full_batches(self._total, self._batch_size)
        if self._total < self._world:
            raise ValueError(f"{self._total} examples are too few for {self._world} workers.")

    def __len__(self) -> int:
        """Returns the number of batches in a whole pass, which is the same for every worker."""
        if self._total is None:
            raise TypeError("A Loader with num_epochs=None has no length.")
        steps, rest = divmod(self._total, self._batch_size)
        return steps + (rest >= self._world and not self._asked.drop_remainder)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Loader: {len(self._rows):,} examples from {self._shards}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loaded": None}

    def state_dict(self) -> dict[str, int]:
        """Returns the position after the last batch given out. All workers have the same."""
        return dict(zip(_STATE_KEYS, (self._seed, len(self._rows), *self._reached), strict=True))

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next loop go on from a `state_dict`, with any batch size or number of workers.

        Raises:
            ValueError: It is not such a dict, or comes from another seed or number of records.
        """
        if not isinstance(state, Mapping) or set(state) != set(_STATE_KEYS):
            raise ValueError(f"state must be what Loader.state_dict returned, not {state!r:.200}.")
        seed, records, passes, position = (
            whole_number(f"The state's {key}", state[key], at_least=0) for key in _STATE_KEYS
        )
        if (seed, records) != (self._seed, len(self._rows)):
            raise ValueError(
                f"The state is of {records:,} records with seed {seed}, but this Loader has "
                f"{len(self._rows):,} with seed {self._seed}. "
                "Give it the same files, subset and seed."
            )
        self._next = self._reached = self._onward(passes, position)

    def _onward(self, passes: int, position: int) -> tuple[int, int]:
        """Returns a position, or the start of the next pass if no batch is left in this one."""
        fewest = self._batch_size if self._asked.drop_remainder else 1
        over = self._total is not None and self._total - position < fewest
        return (passes + 1, 0) if over else (passes, position)

    def _edges(self, start: int, most: int) -> Iterator[np.ndarray]:
        """Yields the edges of the batches from a position to the end of the pass."""
        if self._total is None:
            yield from stream.stretches(start, None, self._batch_size, most)
            return
        # A run that resumes with more workers than examples are left sees a few of them again.
        start = min(start, self._total - self._world)
        rest = (self._total - start) % self._batch_size
        stop = self._total - rest * (self._asked.drop_remainder or rest < self._world)
        for edges in stream.stretches(start, stop, self._batch_size, most):
            if edges[-1] == stop and not self._asked.drop_remainder:
                edges[-1] = self._total
            yield edges

    def _values(self, chosen: np.ndarray) -> dict[str, Any]:
        if isinstance(self._loaded, dict):
            return {key: each.take(chosen, 0) for key, each in self._loaded.items()}
        if self._loaded is None:
            block = self._shards.take(numbers_at(self._rows, chosen))
        else:
            block = self._loaded.select(chosen)
        return decode_block(self._shards, block, self._layout.keys)

    def _work(
        self, passes: int, places: np.ndarray, out: np.ndarray, last_of: _Stretch | None
    ) -> tuple[dict[str, Any], _Stretch | None]:
        """Writes the images at some places to `out`. Returns their targets, and `last_of`."""
        chosen = stream.chosen_at(places, len(self._rows), self._asked, passes)
        draws = augmenting.draws_at(places, self._seed, passes)
        try:
            return self._executor(self._values(chosen), draws, out), last_of
        except BadExample as error:
            row, starts = int(self._rows[chosen[error.row]]), self._shards.starts
            number = int(starts.searchsorted(row, side="right")) - 1
            path = self._shards.shards[number].path
            raise DataError(f"{path}, record {row - starts[number]}: {error}") from None

    def _jobs(self, passes: int, start: int, size: int) -> Iterator[tuple]:
        """Yields the arguments of `_work`: several small batches, or a part of a large one."""
        for edges in self._edges(start, size * self._world):
            places, own = stream.worker_places(edges, self._rank, self._world)
            images = self._memory.empty((len(places), *self._image_shape), self._dtype)
            stretch = _Stretch(images, own, edges.tolist())
            step = math.ceil(len(places) / math.ceil(len(places) / size))
            for at in range(0, len(places), step):
                last_of = stretch if at + step >= len(places) else None
                yield passes, places[at : at + step], images[at : at + step], last_of

    def _targets(self, found: dict[str, Any], low: int, high: int) -> Any:
        if not found:
            return np.full(high - low, UNLABELLED)
        targets = {key: each[low:high] for key, each in found.items()}
        return targets if self._layout.as_dict else targets.popitem()[1]

    def _batches(self, passes: int, start: int) -> Iterator[tuple[np.ndarray, Any]]:
        for shard in self._shards.shards:
            shard.check_unchanged()
        if self._preloads and self._loaded is None:
            self._loaded = stream.load(self._shards, self._rows, self._layout.keys)
        if not self._preloads and self._asked.shuffle:
            self._shards.download(self._rows)
        example_bytes = max(math.prod(self._image_shape), self._shards.mean_record_bytes)
        size = max(1, min(int(_JOB_BYTES / example_bytes), _MOST_JOB_RECORDS))
        jobs_a_batch = math.ceil(self._batch_size / self._world / size)
        ahead = max(2 * self._threads, _BATCHES_AHEAD * jobs_a_batch)
        threads = ThreadPoolExecutor(self._threads, "tfrecord_mnist.Loader")
        try:
            parts, jobs = [], self._jobs(passes, start, size)
            for targets, stretch in parallel.in_order(threads, self._work, jobs, ahead):
                parts.append(targets)
                if stretch is None:
                    continue
                found, parts = {key: _joined([each[key] for each in parts]) for key in targets}, []
                bounds = itertools.pairwise(stretch.edges)
                for (low, high), position in zip(bounds, stretch.stream_edges[1:], strict=True):
                    self._reached = self._onward(passes, position)
                    yield stretch.images[low:high], self._targets(found, low, high)
        finally:
            threads.shutdown(cancel_futures=True)

    def __iter__(self) -> Iterator[tuple[np.ndarray, Any]]:
        """Returns the batches of the next pass. It counts as begun once a batch is asked for."""
        passes, start = self._reached = self._next
        self._next = passes + 1, 0
        yield from self._batches(passes, start)
