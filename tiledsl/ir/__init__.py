"""The intermediate representations. Private: only their text forms are offered to users."""
