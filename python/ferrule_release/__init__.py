"""The work of `cargo xtask dist`: Ferrule's own wheels and sdist."""
