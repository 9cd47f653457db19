"""Reads the machine code that the vendors' compilers make of each shape of kernel."""
