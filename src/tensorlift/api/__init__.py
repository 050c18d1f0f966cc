"""The public functions. Each checks its arguments, runs a pipeline, and has the draft verified."""
