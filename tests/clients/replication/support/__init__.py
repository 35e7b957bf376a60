"""What the tests of a replica set share."""
