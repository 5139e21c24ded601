"""A second model as the other side: which of its values mean the same, and its regions."""
