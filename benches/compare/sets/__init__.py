"""Measures replica sets: ringmq's beside its peers', and ringmq's through faults."""

# Importing it makes the client suites' harness importable.
import suite  # noqa: F401
