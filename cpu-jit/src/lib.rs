//! Runs Ferrule's kernel IR on a CPU: a vector JIT and a portable interpreter.
