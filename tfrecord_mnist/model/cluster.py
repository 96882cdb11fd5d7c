"""Choosing where to train: one device, all local GPUs, or the machines in TF_CONFIG."""

import functools

import tensorflow as tf


@functools.cache
def _across_machines() -> tf.distribute.Strategy:
    """A second strategy in one process would number its collectives anew, and mix them up."""
    return tf.distribute.MultiWorkerMirroredStrategy()


def choose_strategy() -> tf.distribute.Strategy:
    if tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec():
        return _across_machines()
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Tells whether this process is the one that writes files."""
    resolver = strategy.cluster_resolver
    if resolver is None or not resolver.task_type:
        return True
    leader = "chief" if "chief" in resolver.cluster_spec().jobs else "worker"
    return (resolver.task_type, resolver.task_id) == (leader, 0)


def all_agree(strategy: tf.distribute.Strategy, *numbers: int) -> bool:
    """Tells whether every worker has the same numbers. It waits for all of them."""
    own = tf.constant([numbers], tf.int64)
    spread = strategy.experimental_distribute_values_from_function(lambda _: own)
    return bool(tf.reduce_all(strategy.gather(spread, axis=0) == own))
