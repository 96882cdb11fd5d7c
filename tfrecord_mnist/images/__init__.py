"""Every rule about images, without TensorFlow."""
