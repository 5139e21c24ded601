"""Judges a model on many inputs. The baseline is any function of them."""
