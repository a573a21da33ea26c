"""Scenes, cameras and models put together: evaluations and audits."""
