"""Sizes that were fixed at export, and are computed from the input again."""
