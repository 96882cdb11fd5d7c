"""Flags in, one library call, text out."""

import sys

from tfrecord_mnist.errors import USE_WSL

if sys.platform == "win32":
    sys.exit(f"error: {USE_WSL}")
