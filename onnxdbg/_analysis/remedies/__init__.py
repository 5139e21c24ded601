"""Searches for changes that cure a finding. `search.py` lists them."""
