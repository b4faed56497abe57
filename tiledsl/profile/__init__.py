"""Reads and diagnoses what Huawei's profilers export, for any kernel."""
