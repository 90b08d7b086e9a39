"""Finding a model: on this machine, in the catalogue or on the Hugging Face Hub."""
