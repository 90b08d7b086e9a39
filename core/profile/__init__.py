"""Where a token's time went, and why: timelines, the kernel table, the diagnosis and the trace."""
