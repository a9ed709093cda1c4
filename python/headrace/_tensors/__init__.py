"""What the checkpoint formats share: types, frameworks, indexing, reading and saving."""
