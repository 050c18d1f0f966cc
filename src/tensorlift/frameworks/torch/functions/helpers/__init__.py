"""Functions that a printed PyTorch function may need. The printer copies in those that it uses."""
