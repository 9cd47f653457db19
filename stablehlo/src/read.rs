//! The way in: from bytes to a verified module.

use crate::lower::lower;
use crate::{Module, Result, bytecode, verify};

/// Reads and verifies a program.
pub fn read(bytes: &[u8]) -> Result<Module> {
    if !bytes.starts_with(bytecode::MAGIC) {
        return Err(crate::Error::unsupported("the program is not MLIR bytecode"));
    }
    let module = lower(&bytecode::parse(bytes)?, bytes.len())?;
    verify(&module).map(|()| module)
}
