"""Mended versions of stock parts. They take the stock names, so every config gets them."""
