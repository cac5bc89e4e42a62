"""The export commands. Only these modules print."""
