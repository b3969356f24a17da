"""pixagent alone, on both databases, at a usual size and at ten times that."""
