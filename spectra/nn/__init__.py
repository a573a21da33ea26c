"""Neural networks that reconstruct spectra."""
