"""From a policy's text to a checked model, and back. It reads nothing but policy files."""
