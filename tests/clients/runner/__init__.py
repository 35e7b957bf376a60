"""Builds the client suites, and runs them in batches, each against a broker of its own."""
