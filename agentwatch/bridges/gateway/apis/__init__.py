"""The model APIs that the gateway speaks: where their replies keep tool calls."""
