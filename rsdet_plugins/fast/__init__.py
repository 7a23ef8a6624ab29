"""Faster forms of modules. Each has the weights of the class that it stands in for."""
