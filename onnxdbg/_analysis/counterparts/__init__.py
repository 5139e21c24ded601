"""The other side of a comparison: a runtime, a dump, or the optimised graph."""
