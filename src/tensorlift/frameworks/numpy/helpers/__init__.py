"""Functions that printed NumPy code may need. The printer copies in those that it uses.

Of tensorlift, a file here imports only other helpers.
"""
