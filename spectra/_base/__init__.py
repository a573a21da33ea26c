"""What every layer needs: checks of arguments, progress bars and digests."""
