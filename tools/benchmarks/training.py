"""Each recipe on MNIST, in full, with a case for each seed: `training.fast.0`, and so on."""

import time
from functools import partial

import tfrecord_mnist as tm

from benchmarks.harness import Bench, Case, Result

RECIPES, SEEDS = ["fast", "accurate", "classic"], [0, 1, 2]


def _train(bench: Bench, recipe: str, seed: int) -> Result:
    tm.convert(bench.folder)
    train = tm.train  # This imports TensorFlow, ahead of the timing.
    start = time.perf_counter()
    test = train(bench.folder, recipe=recipe, seed=seed, steps=1 if bench.smoke else None).test
    seconds = round(time.perf_counter() - start, 1)
    return Result([seconds], facts={"right": test.correct, "examples": test.count})


CASES = [
    Case(f"{r}.{seed}", f"`{r}`", "", partial(_train, recipe=r, seed=seed), timeout_seconds=None)
    for seed in SEEDS
    for r in RECIPES
]
