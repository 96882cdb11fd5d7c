"""Cross-validates on images with a table of labels, and writes a submission file.

python examples/folds_and_submission.py contest /tmp/contest --submission submission.csv

`contest` is laid out as Kaggle's downloads often are: the folders `train` and `test` hold images,
and `train.csv` has a row for each training image, with its name and its class.
"""

import argparse
import csv
from pathlib import PurePath

import numpy as np

import tfrecord_mnist as tm

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("contest", help="a folder with train/, test/ and train.csv")
parser.add_argument("directory", help="where to write the records")
parser.add_argument("--submission", default="submission.csv", help="the file to write")
parser.add_argument("--size", type=int, default=32, help="the side to scale the images to")
parser.add_argument("--folds", type=int, default=5)
parser.add_argument("--epochs", type=int, default=5)
flags = parser.parse_args()

# The table is found and joined to the images. The folds take the place of a validation split.
data = tm.convert(flags.directory, flags.contest, validation_size=0, image_size=flags.size, depth=3)
train, test = data.splits["train"].path, data.splits["test"].path

# Deal the records out class by class, so that each fold has its share of every class.
labels = np.concatenate([batch["label"] for batch in tm.Records(train).batches(shuffle=False)])
fold_of = np.empty(len(labels), int)
fold_of[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % flags.folds

# The test images have no labels. With their file names as the target, no row can slip.
named_images = tm.input_fn(test, shuffle=False, label_key="filename")
ids = [PurePath(name.decode()).stem for _, names in named_images for name in names.numpy()]

votes = np.zeros((len(ids), labels.max() + 1))
for fold in range(flags.folds):
    # `subset` picks records out of the one file, so no fold is ever written to disk.
    rest = tm.input_fn(train, 32, subset=fold_of != fold)
    held_out = tm.input_fn(train, subset=fold_of == fold, shuffle=False)

    model = tm.build_cnn((flags.size, flags.size, 3), votes.shape[1], seed=fold)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(rest, epochs=flags.epochs, shuffle=False, verbose=0)
    loss, accuracy = model.evaluate(held_out, verbose=0)
    print(f"Fold {fold}: {accuracy:.2%} of {np.sum(fold_of == fold)} images")
    votes += np.concatenate([model(images) for images, _ in named_images])

# Classes that are numbers have no names.
classes = [data.class_names.get(label, label) for label in votes.argmax(axis=1).tolist()]
with open(flags.submission, "w", newline="", encoding="utf-8") as file:
    csv.writer(file).writerows([("id", "label"), *zip(ids, classes, strict=True)])
print(f"Wrote {len(ids)} rows to {flags.submission}")
