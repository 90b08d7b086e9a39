"""The forward pass in plain NumPy, and the backend that the simple backends build on it."""
