"""The commands that start an agent, or stand between it and its tools."""
