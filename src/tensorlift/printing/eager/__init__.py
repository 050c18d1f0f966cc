"""What the targets share whose functions run op by op, under Python's own control flow."""
