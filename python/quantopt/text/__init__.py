"""Generating text with a compiled language model. Nothing here needs PyTorch or the compiler."""
