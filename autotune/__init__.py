"""The search for a fast schedule."""
