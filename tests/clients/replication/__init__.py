"""A replica set in network namespaces, under real clients and faults."""
