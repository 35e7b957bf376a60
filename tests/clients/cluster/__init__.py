"""Scenarios with several brokers behind RocketMQ's name server, under audited traffic."""
