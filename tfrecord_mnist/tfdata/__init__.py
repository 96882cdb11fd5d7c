"""From shards to `tf.data` pipelines, made of TensorFlow ops alone."""
