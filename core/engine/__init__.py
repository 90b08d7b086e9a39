"""Generation: commands in, events out, with a change of backend between any two tokens."""
