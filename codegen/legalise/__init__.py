"""Turns blocks of vector dataflow into what one architecture can run."""
