"""`histocl serve`: a model behind HTTP, with its case log and the pages for review."""
