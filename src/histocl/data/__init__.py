"""Users' data: tables, features, targets and splits."""
