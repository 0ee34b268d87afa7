"""In a run these are agentwatch's own. In the control they do nothing, and it is never loaded."""

import contextlib
import os

if "AGENTWATCH_RUN" in os.environ:
    import agentwatch

    tool = agentwatch.tool

    def block():
        return agentwatch.tool_call("block")

else:
    block = contextlib.nullcontext

    def tool(function):
        return function


def pattern(function):
    """The test finds the patterns by this name."""
    return function
