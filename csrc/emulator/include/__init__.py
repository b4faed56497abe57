"""The headers that stand in for Ascend C and ACL when a kernel is built for the emulator."""
