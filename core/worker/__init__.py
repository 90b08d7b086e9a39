"""Jobs in a child process, on this machine or through ssh."""
