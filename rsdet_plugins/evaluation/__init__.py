"""The scorer. Only `metric`, which wraps it for MMEngine, imports torch."""
