from tests.corrections.sweep.known import explanation

__all__ = ["explanation"]
