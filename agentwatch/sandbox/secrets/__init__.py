"""Takes the values of secrets out of all that a run gets, and leaves placeholders."""
