"""Results, and the files and folders that they are saved as."""
