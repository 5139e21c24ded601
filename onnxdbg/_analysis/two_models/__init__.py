"""Compares a converted model with the one that it was made from."""
