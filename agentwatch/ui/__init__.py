"""Internal: how records look to people, on screens and in reports. No SQL and no verdicts."""
