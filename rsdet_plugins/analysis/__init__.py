"""Sweeps, cost, activation maps, and pictures of errors and of data."""
