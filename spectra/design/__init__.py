"""Designing a camera's filters from the statistics of scenes."""
