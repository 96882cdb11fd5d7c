"""TensorFlow 1's tutorial of this name, with `input_fn` in place of its queues.

convert_to_tfrecords --directory /tmp/data
python examples/fully_connected_reader.py --train_dir /tmp/data

The flags, the network, the graph and the session are the tutorial's. Each comment that starts with
"Was" names the calls that the lines below it replace.
"""

import argparse
import math
import os

import tensorflow as tf

import tfrecord_mnist as tm

tf1 = tf.compat.v1
PIXELS, CLASSES = 28 * 28, 10

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--train_dir", default="/tmp/data", help="holds the converted splits")
parser.add_argument("--learning_rate", type=float, default=0.01)
parser.add_argument("--num_epochs", type=int, default=2, help="0 trains forever")
parser.add_argument("--hidden1", type=int, default=128)
parser.add_argument("--hidden2", type=int, default=32)
parser.add_argument("--batch_size", type=int, default=100)
flags = parser.parse_args()


def flatten_and_centre(image, label):
    # Was: TFRecordReader.read, parse_single_example, decode_raw, and scaling by 1 / 255.
    # input_fn has done those, so this is all that is left of read_and_decode.
    return tf.reshape(image, [PIXELS]) - 0.5, tf.cast(label, tf.int32)


def inputs(train, batch_size, num_epochs):
    """Returns float32 images `[batch, 784]` from -0.5 to 0.5, and int32 labels `[batch]`."""
    dataset = tm.input_fn(
        # Was: string_input_producer([filename], num_epochs).
        os.path.join(flags.train_dir, "train.tfrecords" if train else "validation.tfrecords"),
        num_epochs=num_epochs or None,
        # Was: read_and_decode(filename_queue).
        preprocess=flatten_and_centre,
        # Was: shuffle_batch, with 2 threads and a capacity of 1000 + 3 * batch_size.
        batch_size=batch_size,
        min_after_dequeue=1000,
        read_threads=2,
        drop_remainder=True,
    )
    return tf1.data.make_one_shot_iterator(dataset).get_next()


def dense(values, units, seed):
    width = values.shape[1]
    start = tf.random.truncated_normal([width, units], stddev=1 / math.sqrt(width), seed=seed)
    return values @ tf.Variable(start) + tf.Variable(tf.zeros([units]))


with tf.Graph().as_default(), tf1.Session() as session:
    images, labels = inputs(True, flags.batch_size, flags.num_epochs)

    # Was: mnist.inference, mnist.loss and mnist.training, from a module that TensorFlow 2 lacks.
    hidden = tf.nn.relu(dense(images, flags.hidden1, seed=1))
    hidden = tf.nn.relu(dense(hidden, flags.hidden2, seed=2))
    logits = dense(hidden, CLASSES, seed=3)
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    train_op = tf1.train.GradientDescentOptimizer(flags.learning_rate).minimize(loss)

    # Was: also local_variables_initializer for the epoch counter, a Coordinator, and
    # start_queue_runners. There are no threads to start now, and none to join at the end.
    session.run(tf1.global_variables_initializer())

    step = 0
    try:
        # Was: while not coord.should_stop().
        while True:
            _, loss_now = session.run([train_op, loss])
            if step % 100 == 0:
                print(f"Step {step}: loss {loss_now:.2f}")
            step += 1
    except tf.errors.OutOfRangeError:
        print(f"Trained for {flags.num_epochs} epochs, in {step} steps.")
