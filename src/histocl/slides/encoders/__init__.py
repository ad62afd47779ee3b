"""The frozen networks that embed tiles."""
