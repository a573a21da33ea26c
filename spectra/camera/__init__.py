"""The forward model: from a scene to an image, and the metamers that it cannot tell apart."""
