"""Fits a chip's own cost table to microbenchmarks that run on a card."""
