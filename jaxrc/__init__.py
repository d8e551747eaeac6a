"""Reservoir computing in JAX."""
