"""How long and how fast to train."""

import math
from dataclasses import dataclass

import keras

# Small sets get this many steps, unless that would take more than so many epochs.
_ENOUGH_STEPS, _MOST_EPOCHS = 400, 50


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run.

    Attributes:
        classic: Whether to follow the tutorial: its initial values and its constant learning rate.
        batch_size: The examples per step, over all replicas.
        learning_rate: Adam's learning rate at its peak.
        label_smoothing: The share of each target that is spread over all classes.
    """

    classic: bool
    batch_size: int
    learning_rate: float
    label_smoothing: float

    def default_steps(self, examples: int, batch_size: int) -> int:
        if self.classic:
            return 20_000
        per_epoch = examples / batch_size
        return math.ceil(max(2 * per_epoch, min(_ENOUGH_STEPS, _MOST_EPOCHS * max(per_epoch, 1))))

    def validate_every(self, steps: int) -> int:
        return 100 if self.classic else math.ceil(steps / 4)

    def schedule(self, steps: int) -> float | keras.optimizers.schedules.LearningRateSchedule:
        """Returns the learning rate: constant, or warmed up and then decayed along a cosine."""
        if self.classic:
            return self.learning_rate
        warm_up = steps // 5
        return keras.optimizers.schedules.CosineDecay(
            self.learning_rate / 25,
            decay_steps=steps - warm_up,
            warmup_target=self.learning_rate,
            warmup_steps=warm_up,
        )


RECIPES = {
    "fast": Recipe(classic=False, batch_size=128, learning_rate=3e-3, label_smoothing=0.1),
    "classic": Recipe(classic=True, batch_size=50, learning_rate=1e-4, label_smoothing=0.0),
}
