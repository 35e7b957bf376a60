"""What the scenarios are made of: hosts, clients, traffic and its audit."""
