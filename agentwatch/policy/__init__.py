"""Internal: a policy's way from text to verdicts, and the data that its stages pass on."""
