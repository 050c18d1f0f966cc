"""What generated Flax models may need. Each definition is copied in where it is used."""
