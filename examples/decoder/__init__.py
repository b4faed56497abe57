"""A whole decoder layer from tiledsl kernels."""
