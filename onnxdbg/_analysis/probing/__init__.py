"""Finds faults that both runtimes share, by comparing the model with itself on other inputs."""
