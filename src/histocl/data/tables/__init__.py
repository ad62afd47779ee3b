"""Reading users' tables, and checking their rows."""
