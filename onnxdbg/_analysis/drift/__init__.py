"""Ranks and explains the places where a converted model drifts from its original."""
