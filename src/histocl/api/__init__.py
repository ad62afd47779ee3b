"""The steps that a user takes: extract, learn, predict, evaluate and info."""
