"""Arithmetic on pairs of tensors: how far apart they are, and what each element is allowed."""
