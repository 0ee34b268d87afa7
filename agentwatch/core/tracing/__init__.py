"""The ids that join calls to an OpenTelemetry trace."""
