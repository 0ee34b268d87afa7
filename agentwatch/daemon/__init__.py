"""Internal: the privileged daemon. Here it is started and its parts are put together."""
