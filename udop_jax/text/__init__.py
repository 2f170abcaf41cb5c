"""Vocabularies. Needs neither JAX nor TensorFlow."""
