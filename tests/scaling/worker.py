"""One process of a test cluster: `python worker.py ROLE ARGUMENT...`. It prints JSON lines."""

import json
import os
import signal
import sys

import numpy as np
import tensorflow as tf

import tfrecord_mnist as tm
from tfrecord_mnist.model import cluster


def say(**facts):
    print(json.dumps(facts), flush=True)


def seen(strategy, dataset):
    """Returns the labels of each step, by local replica."""
    local = strategy.experimental_local_results
    return [[each.numpy().tolist() for each in local(labels)] for _, labels in dataset]


def both_ways(strategy, path):
    by_function = strategy.distribute_datasets_from_function(
        lambda context: tm.input_fn(path, 16, input_context=context)
    )
    facts = {"by_function": seen(strategy, by_function)}
    for preload in (True, False):
        handed_over = strategy.experimental_distribute_dataset(
            tm.input_fn(path, 16, preload=preload)
        )
        facts[f"preload={preload}"] = [seen(strategy, handed_over) for _ in range(2)]
    return facts


def train(folder, model, die_at, strategy=None):
    steps = []

    def progress(step, *_):
        steps.append(step)
        if step == int(die_at):
            os.kill(os.getpid(), signal.SIGKILL)

    result = tm.train(
        folder,
        model=model,
        steps=30,
        batch_size=32,
        checkpoint_seconds=0,
        progress=progress,
        strategy=strategy,
    )
    weights = [float(np.abs(each).sum()) for each in result.model.get_weights()]
    return {"first": steps[0], "weights": weights, "path": result.path, **vars(result.test)}


def machine(folder, model, die_at, numbered):
    facts = train(folder, model, die_at)
    tf.random.set_seed(os.getpid())  # Workers often set different ones.
    say(**facts, **both_ways(cluster.choose_strategy(), numbered))


def devices(folder, model, numbered):
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        network = tm.build_cnn((8, 8, 3), 3)
        network.compile("adam", "sparse_categorical_crossentropy")
    # 301 examples leave one for the last batch, which two replicas cannot share.
    fitted = network.fit(tm.input_fn(f"{folder}/train.tfrecords", 20), shuffle=False, verbose=0)
    say(
        **train(folder, model, -1, strategy),
        **both_ways(strategy, numbered),
        loss=fitted.history["loss"][0],
    )


def service(dispatcher):
    config = tf.data.experimental.service.WorkerConfig(
        dispatcher, worker_address="127.0.0.1:%port%"
    )
    server = tf.data.experimental.service.WorkerServer(config)
    say(ready=True)
    server.join()


if __name__ == "__main__":
    {"machine": machine, "devices": devices, "service": service}[sys.argv[1]](*sys.argv[2:])
