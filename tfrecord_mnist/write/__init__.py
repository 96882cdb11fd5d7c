"""From values to published shards."""
