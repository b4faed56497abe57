"""Lowering, the cost model and the emitters."""
