"""`cpu` and `threads`: the whole token in compiled code."""
