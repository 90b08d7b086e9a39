"""Choosing a model: the welcome page, the library and the Quality page."""
