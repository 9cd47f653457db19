//! Writes a module as text.

impl std::fmt::Display for crate::Module {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self:#?}")
    }
}
