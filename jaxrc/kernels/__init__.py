"""Kernels of our own: arrays in, arrays out. Each is imported when it is first used."""
