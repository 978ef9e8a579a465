"""One module for each command, or for each method's commands."""
