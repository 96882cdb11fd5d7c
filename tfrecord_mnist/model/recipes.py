"""How long and how fast to train, and with what augmentation."""

import math
from dataclasses import dataclass

import keras

from tfrecord_mnist.images.transform import Transform

# In a small set an "epoch" has this many steps, unless that would take more than so many passes.
_ENOUGH_STEPS, _MOST_PASSES = 200, 25
_AS_THEY_ARE = Transform(fit="stretch")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of a training run.

    Attributes:
        classic: Whether to follow the tutorial: its initial values, its constant learning rate and
            its 20,000 steps.
        epochs: How long to train otherwise.
        batch_size: The examples per step, over all replicas.
        learning_rate: Adam's learning rate at its peak.
        label_smoothing: The share of each target that is spread over all classes.
        transform: How to fit the images to the network, and augment them.
    """

    classic: bool = False
    epochs: int = 0
    batch_size: int
    learning_rate: float
    label_smoothing: float = 0.0
    transform: Transform = _AS_THEY_ARE

    def default_steps(self, examples: int, batch_size: int) -> int:
        if self.classic:
            return 20_000
        per_epoch = examples / batch_size
        enough = min(_ENOUGH_STEPS, _MOST_PASSES * max(per_epoch, 1))
        return math.ceil(self.epochs * max(per_epoch, enough))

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


# The settings of "fast" and "accurate" were chosen on MNIST's validation split.
RECIPES = {
    "fast": Recipe(epochs=2, batch_size=128, learning_rate=3e-3, label_smoothing=0.1),
    "accurate": Recipe(
        epochs=12,
        batch_size=128,
        learning_rate=2e-3,
        label_smoothing=0.1,
        transform=Transform(fit="stretch", shift=2, rotate=11, zoom=0.1),
    ),
    "classic": Recipe(classic=True, batch_size=50, learning_rate=1e-4),
}
