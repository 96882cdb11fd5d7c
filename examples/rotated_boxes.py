"""Batches images with rotated boxes, mirrors both together at random, and draws a batch.

python examples/rotated_boxes.py ships /tmp/ships --picture boxes.png

`ships` holds images of one size, and for each a text file of the same name with a line per box:
`class xc yc angle w h`. Here the angle is in degrees, clockwise, and the other numbers are
fractions of the image. The package stores the numbers as they are, whatever their units.
"""

import argparse

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

import tfrecord_mnist as tm

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("source", help="a folder of images and their box files")
parser.add_argument("directory", help="where to write the records")
parser.add_argument("--picture", default="boxes.png", help="the file to draw in")
parser.add_argument("--max_boxes", type=int, default=20)
flags = parser.parse_args()


def mirror_at_random(image, targets):
    """A `Transform` refuses to move an image from under its boxes, so this moves both."""
    kind, xc, yc, angle, width, height = tf.unstack(targets["boxes"], axis=1)
    mirrored = tf.stack([kind, 1 - xc, yc, -angle, width, height], axis=1)
    is_real = tf.range(flags.max_boxes, dtype=tf.int64) < targets["boxes_count"]
    flip = tf.random.uniform([], seed=0) < 0.5
    boxes = tf.where(flip & is_real[:, None], mirrored, targets["boxes"])  # Padding stays zero.
    return tf.where(flip, image[:, ::-1], image), {**targets, "boxes": boxes}


def corners(box, size):
    """Returns the four corners of a box as (x, y), in an image of `size` (width, height)."""
    _, xc, yc, angle, width, height = box
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    upright = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width, height) * size / 2
    turned = upright @ [(cos, sin), (-sin, cos)]
    return [tuple(point) for point in turned + np.multiply((xc, yc), size)]


# Padding gives every record the same shape, so that the boxes of a batch are one dense tensor.
data = tm.convert(flags.directory, flags.source, max_boxes=flags.max_boxes, depth=3)
train = tm.input_fn(
    data.splits["train"].path, 8, label_key=["boxes", "boxes_count"], preprocess=mirror_at_random
)

images, targets = next(train.as_numpy_iterator())
print(f"Images {images.shape}, boxes {targets['boxes'].shape}, of which real:", end=" ")
print(*targets["boxes_count"])

tiles = [Image.fromarray(np.rint(image * 255).astype(np.uint8)) for image in images]
for tile, boxes, count in zip(tiles, targets["boxes"], targets["boxes_count"], strict=True):
    for box in boxes[:count]:
        ImageDraw.Draw(tile).polygon(corners(box, tile.size), outline="red")
Image.fromarray(np.hstack(tiles)).save(flags.picture)
