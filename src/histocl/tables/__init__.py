"""Users' tables: reading them, checking their rows, and splitting them by patient."""
