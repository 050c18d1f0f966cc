"""Training scripts: run the first steps, lift the whole, and print it for another framework."""
