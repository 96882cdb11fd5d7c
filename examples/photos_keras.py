"""Trains a classifier on a folder of photos, cropped and normalised by the ImageNet recipe.

python examples/photos_keras.py photos /tmp/photos

`photos` has a folder for each class. The photos may be of any size and format.
"""

import argparse

import keras

import tfrecord_mnist as tm

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("photos", help="a folder or archive with a folder for each class")
parser.add_argument("directory", help="where to write the records")
parser.add_argument("--size", type=int, default=224, help="the side of a crop")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--batch_size", type=int, default=32)
flags = parser.parse_args()

# Large photos are slow to decode, so they are shrunk once, here, and not in every epoch.
data = tm.convert(flags.directory, flags.photos, validation_size=0.2, max_side=512)

colours = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
random_crop = tm.Transform(size=flags.size, random_crop=(0.08, 1.0), flip=True, **colours)
centre_crop = tm.Transform(size=flags.size, crop_fraction=0.875, **colours)
train = tm.input_fn(data.splits["train"].path, flags.batch_size, transform=random_crop)
validation = tm.input_fn(data.splits["validation"].path, shuffle=False, transform=centre_crop)

# A small network, so that this runs on a CPU. Put your own in its place.
keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        *(keras.layers.Conv2D(width, 3, strides=2, activation="relu") for width in (32, 64, 128)),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(max(data.class_names) + 1, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=flags.epochs, shuffle=False, verbose=2)

loss, accuracy = model.evaluate(validation, verbose=0)
print(f"Classes: {', '.join(data.class_names.values())}")
print(f"Validation accuracy: {accuracy:.2%}")
