"""Tables, bags, splits and classes."""
