"""One file for each family of models. It turns a Hugging Face config or a GGUF header into a `Config`."""
