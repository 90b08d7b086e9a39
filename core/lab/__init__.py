"""The kernel lab, as far as it needs no GPU: what is to be run, its results, and what is kept."""
