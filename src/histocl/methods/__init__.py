"""The ways to learn: the panel, the gradient loop with its networks and strategies, and others."""
