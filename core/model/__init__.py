"""One description of a model: its layers, its weights, their number formats and the ops of a token."""
