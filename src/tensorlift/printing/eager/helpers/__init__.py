"""Functions that printed code may need, whichever library's arrays it works on."""
