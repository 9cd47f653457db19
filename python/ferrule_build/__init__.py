"""Makes and checks the wheel of a PJRT plugin: `hook` is for Hatchling, and `checks` looks at the result."""
