"""Recording: clips that stream to a recorder process, in constant memory."""
