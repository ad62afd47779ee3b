"""Joining a user's tables and files to a model, and finding what does not fit."""
