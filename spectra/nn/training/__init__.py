"""Training networks, alone or together with a camera."""
