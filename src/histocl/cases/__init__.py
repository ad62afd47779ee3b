"""The case log: what a server was asked, what it answered, and what reviewers said."""
