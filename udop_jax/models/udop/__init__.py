"""UDOP's vision-text-layout transformer (Tang et al., 2023, section 3)."""
