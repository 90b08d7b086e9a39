"""What a backend is, which ones there are, and how one is validated and loaded."""
