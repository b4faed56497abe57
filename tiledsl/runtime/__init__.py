"""Builds emitted kernels, runs them on the emulator or a card, and checks what they compute."""
