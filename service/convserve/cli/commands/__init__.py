"""One module for each command, beside the modules that only it uses."""
