"""Runs the model, or parts of it, under other settings to find the cause of a fault."""
