"""Runs a language model turn by turn, screens the turns cheaply, and looks closely at one."""
