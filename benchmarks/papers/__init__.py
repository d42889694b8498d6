"""The two published methods, reproduced."""
