"""A module for each feature, and in it a class for each row of the compatibility table."""
