"""Internal: records in, findings out: activity, custody, use of grants and threat signals."""
