"""Sets of scenes, and working through them."""
