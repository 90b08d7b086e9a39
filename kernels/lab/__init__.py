"""The kernel lab's harness, and its studies. Only `registry` is imported outside a child process."""
