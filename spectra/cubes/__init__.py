"""Cubes and their wavelengths, light and colour."""
