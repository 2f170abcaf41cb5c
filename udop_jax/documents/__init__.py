"""Documents, and the readers that yield them. Needs neither JAX nor TensorFlow."""
