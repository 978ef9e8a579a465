"""Job files: `document` reads one, `steps` turns it into commands, and `running` runs those that are due."""
