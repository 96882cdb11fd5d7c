"""Plain Keras on tuned tf.data: `plain_model.py train|evaluate|predict FOLDER SIDE [STEPS]`."""

import sys

import keras
import tensorflow as tf

job, folder, side, *steps = sys.argv[1:]
shape = (int(side), int(side), 1)
specs = {
    "image_raw": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
}


def parse(batch):
    parsed = tf.io.parse_example(batch, specs)
    images = tf.reshape(tf.io.decode_raw(parsed["image_raw"], tf.uint8), [-1, *shape])
    return tf.cast(images, tf.float32) * (1 / 255), parsed["label"]


def batches(records):
    # Scoring is free to choose its batch, and small images go faster in large ones.
    size = 1024 if job != "train" and shape[0] <= 8 else 128
    return records.batch(size).map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


path = f"{folder}/train.tfrecords"
records = tf.data.TFRecordDataset(path, buffer_size=2**18)
if job == "train":
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input(shape),
            layers.Conv2D(32, 5, padding="same", activation="relu"),
            layers.MaxPooling2D(2, padding="same"),
            layers.Conv2D(64, 5, padding="same", activation="relu"),
            layers.MaxPooling2D(2, padding="same"),
            layers.Flatten(),
            layers.Dense(1024, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    endless = batches(records.shuffle(10_384).repeat())
    model.fit(endless, steps_per_epoch=int(steps[0]), shuffle=False, verbose=0)
    model.save(f"{folder}/plain.keras")
else:
    model = keras.saving.load_model(f"{folder}/model.keras", compile=False)
    classify = tf.function(lambda images: model(images, training=False), reduce_retracing=True)
    right = count = 0
    for images, labels in batches(records):
        probabilities = classify(images).numpy()
        likeliest = probabilities.argmax(1)
        if job == "evaluate":
            right += (likeliest == labels.numpy()).sum()
        else:
            rows = enumerate(zip(likeliest.tolist(), probabilities.max(1).tolist(), strict=True))
            print("\n".join(f"{path}#{count + i}\t{n}\t{n}\t{p:.4f}" for i, (n, p) in rows))
        count += len(likeliest)
    print(right / count)
