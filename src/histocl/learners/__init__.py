"""Things that learn updates and predict: the gradient loop and the panel."""
