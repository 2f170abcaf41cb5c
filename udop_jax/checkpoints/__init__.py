"""The model folder, and the way to and from PyTorch."""
