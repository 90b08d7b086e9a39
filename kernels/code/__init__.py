"""What the window's Code view says and shows of each backend: its idea, its source and its machine code."""
