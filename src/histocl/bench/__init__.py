"""Benchmarks: methods x scenarios x folds x seeds, from one TOML file."""
