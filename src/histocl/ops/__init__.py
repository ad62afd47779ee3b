"""What `Model` does: learn, predict, evaluate, repair, erase, merge, export and upkeep."""
