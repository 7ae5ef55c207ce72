"""Which samples an epoch takes, in what order, and on which rank."""
