"""The Live page: generate text, switch backends, and watch what each token costs."""
