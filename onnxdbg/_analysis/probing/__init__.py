"""Faults that two runtimes share: the model is held against itself, on other inputs."""
