"""Reading the files that users name on a command line, and writing results."""
