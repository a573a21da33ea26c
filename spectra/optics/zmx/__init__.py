"""The parts of a Zemax .zmx prescription."""
