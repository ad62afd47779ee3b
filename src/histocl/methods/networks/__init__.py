"""Networks and their parts. None of them knows which strategy trains it."""
