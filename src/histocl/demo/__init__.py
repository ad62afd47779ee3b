"""A short tour on synthetic slides."""
