"""The model folder: versions, manifests and tensor files."""
