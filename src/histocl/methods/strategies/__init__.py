"""One file per method of the gradient loop, and the replay memory."""
