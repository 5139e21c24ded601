"""Turns recorded runs into verdicts."""
