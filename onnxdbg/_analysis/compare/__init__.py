"""The one pipeline: cut a run into regions at the paired values, and judge each."""
