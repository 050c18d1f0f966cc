"""The pipeline for functions: from a trace to a draft."""
