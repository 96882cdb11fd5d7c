"""The flags that say where other tools' records keep their images."""

import argparse

from tfrecord_mnist.cli import terminal


def add(parser: terminal.Parser, *, labels: bool = True, size: bool = False) -> None:
    add = parser.add_argument_group("other tools' files").add_argument
    add("--image_key", help="the feature that holds the image, if not a usual one")
    if labels:
        add("--label_key", help="the feature that holds the label, if not a usual one; '' for none")
    if size:
        add("--image_size", metavar="HxWxD", help="of raw pixels whose records give no shape")
    add(
        "--planar",
        action=argparse.BooleanOptionalAction,
        help="whether raw colours come channel by channel (default: judged from the pixels)",
    )
