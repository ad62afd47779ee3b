"""From a whole slide image to a bag: reading, tissue, tiles and encoders."""
