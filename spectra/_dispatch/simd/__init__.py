"""The CPU driver: compiled loops that hold 16 pixels in SIMD registers."""
