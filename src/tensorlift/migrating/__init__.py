"""The pipeline for models: from a class and an example to a draft with weights."""
