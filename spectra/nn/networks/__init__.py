"""The networks, one to a file. Each maps (batch, channels, height, width) to (batch, bands, height, width)."""
