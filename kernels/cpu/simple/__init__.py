"""`cpu-naive` and `threads-condvar`: the reference pass with a scalar matmul."""
