"""What can run a node or a whole model."""
