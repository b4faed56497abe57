"""A tile-level DSL, compiler and autotuner for Huawei Ascend NPUs."""
