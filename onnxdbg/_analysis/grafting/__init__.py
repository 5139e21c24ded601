"""Puts pieces of the baseline back into a converted model, as few as will meet a target."""
