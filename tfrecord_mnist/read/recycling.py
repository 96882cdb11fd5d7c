"""Large arrays whose memory is used again once nothing refers to it."""

import collections
import math
import weakref

import numpy as np


class Recycler:
    """Makes arrays like `np.empty`, from memory that earlier ones have given up.

    The system has to map and clear the pages of each new array of many megabytes. For a batch of
    photos, that took from a twentieth of the time to decode them to more than all of it.
    """

    def __init__(self, most_spare: int) -> None:
        self._spare: collections.deque[np.ndarray] = collections.deque(maxlen=most_spare)

    def __reduce__(self) -> tuple:
        return Recycler, (self._spare.maxlen,)

    def empty(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = self._spare.pop() if self._spare else None
        if memory is None or len(memory) < size:
            memory = np.empty(size, np.uint8)
        # Every view, and every tensor that shares the memory, keeps this array alive: NumPy
        # follows a view's bases no further than an array that is made from a memoryview.
        array = np.frombuffer(memory.data[:size], dtype)
        weakref.finalize(array, self._spare.append, memory).atexit = False
        return array.reshape(shape)
