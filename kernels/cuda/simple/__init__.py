"""`cuda-naive` and `cuda-cublas`: the reference pass, with its work on the GPU."""
