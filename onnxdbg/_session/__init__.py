"""What drives a session for its front ends: its commands, and the conditions of watches."""
