"""TensorFlow functions: reading, writing and running."""
