"""Converts MNIST into an S3 bucket, verifies it there, and reads it back in shuffled batches.

    pip install ".[s3]"
    python examples/s3_bucket.py s3://my-bucket/mnist

The credentials come from the usual places, such as AWS_PROFILE. It does not import TensorFlow.
"""

import argparse

import tfrecord_mnist as tm

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("directory", help="a URL in a bucket that exists")
parser.add_argument("--source", help="what to convert instead of MNIST")
flags = parser.parse_args()

conversion = tm.convert(flags.directory, flags.source, num_shards=4)
verification = tm.verify(flags.directory)
print("Problems:", *verification.problems or ["none"])

# The first epoch copies the shards to the cache, where the next run of a program finds them too.
loader = tm.Loader(conversion.splits["train"].path, batch_size=128, image_size=28)
for epoch in (1, 2):
    count = sum(len(labels) for images, labels in loader)
    print(f"Epoch {epoch}: {count:,} examples")
