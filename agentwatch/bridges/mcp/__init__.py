"""Internal: a relay that makes each `tools/call` to an MCP server a call."""
