"""The stages of a capture, a file for each. `Camera.stages` puts them in order."""
