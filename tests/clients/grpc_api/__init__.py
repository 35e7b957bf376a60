"""One set of tests for all of RocketMQ 5's gRPC clients, each steered through a driver.

A driver is a small program around one client library; drivers/README.md has its commands.
"""
