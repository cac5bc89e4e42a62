"""The training commands. Only these modules print."""
