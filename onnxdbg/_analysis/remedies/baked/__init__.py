"""Finds sizes that were fixed at export, and computes them from the inputs again."""
