"""Bags, classes and examples, and the files that hold them."""
