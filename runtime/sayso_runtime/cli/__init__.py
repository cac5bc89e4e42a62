"""The `sayso` command. Only these modules print or prompt."""
