"""The graph, and inferring, proving, updating and undoing on it. Values go by name here."""
