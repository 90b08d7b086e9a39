"""Tokenizers, chat templates and reading text files."""
