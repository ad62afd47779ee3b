"""From a learner's answers to scores, and how uncertain they are."""
