"""One reader for each file format, and random weights in the shapes of real models."""
