"""Trains the CNN on MNIST with Keras's `fit`, and scores it on the test split.

convert_to_tfrecords --directory /tmp/data
python examples/mnist_keras.py /tmp/data
"""

import argparse

import tfrecord_mnist as tm

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("directory", help="holds the converted train, validation and test splits")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--batch_size", type=int, default=128)
flags = parser.parse_args()

# Only the training digits are shuffled and shifted. Each epoch has a new order and new shifts.
shifted = tm.Transform(shift=2)
train = tm.input_fn(f"{flags.directory}/train.tfrecords", flags.batch_size, transform=shifted)
validation = tm.input_fn(f"{flags.directory}/validation.tfrecords", shuffle=False)
test = tm.input_fn(f"{flags.directory}/test.tfrecords", shuffle=False)

model = tm.build_cnn(seed=0)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
# Keras warns that it cannot shuffle a dataset, unless it is told not to try.
model.fit(train, validation_data=validation, epochs=flags.epochs, shuffle=False, verbose=2)

loss, accuracy = model.evaluate(test, verbose=0)
print(f"Test accuracy: {accuracy:.2%}")
