"""Runs a model one recorded step at a time, and moves through that record."""
