"""Files to arrays and back. Nothing here imports torch."""
