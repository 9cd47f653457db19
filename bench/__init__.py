"""Ferrule against XLA, on whole programs and single kernels. `python -m bench --help` lists the options."""
