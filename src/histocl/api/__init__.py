"""The steps that a user takes, each named after its command."""
