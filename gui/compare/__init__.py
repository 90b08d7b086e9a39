"""The Compare page: sweeps, and the stored runs."""
