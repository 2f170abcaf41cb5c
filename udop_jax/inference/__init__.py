"""Decoding, and the object that `load` returns."""
