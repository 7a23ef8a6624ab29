"""Scenes to tiles and back. Nothing here imports torch."""
