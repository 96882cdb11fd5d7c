"""From shards to NumPy arrays, without TensorFlow."""
