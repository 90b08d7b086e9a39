"""The ladder of backends."""
