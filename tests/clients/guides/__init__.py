"""Follows the manual's guides against a real broker, and checks the manual's links."""
