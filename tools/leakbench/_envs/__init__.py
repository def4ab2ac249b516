"""Environments beside the user's own: building them, and the cache. Standard library only."""
