"""Records of measurements, and their export."""
