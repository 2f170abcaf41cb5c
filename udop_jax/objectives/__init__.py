"""Documents to examples, and decoded tokens back to answers. Pure NumPy."""

from udop_jax.objectives.example import Example, Lengths, Objective
from udop_jax.objectives.windows import page_examples

__all__ = ["Example", "Lengths", "Objective", "page_examples"]
