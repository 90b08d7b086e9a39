"""Tokenizers, chat templates and the sampler."""
