//! Tensors whose elements are known: constants, and the evaluator's values.

use std::sync::Arc;

use crate::{Error, Result, Type};

/// A tensor in host memory. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Literal {
    ty: Type,
    /// Every element, or just one when all are the same.
    bytes: Arc<[u8]>,
}

impl Literal {
    /// A tensor from little-endian bytes: all its elements in row-major order, or one that is repeated.
    pub fn new(ty: Type, bytes: impl Into<Arc<[u8]>>) -> Result<Self> {
        let bytes = bytes.into();
        if bytes.len() != ty.element.byte_size() && bytes.len() != ty.byte_size() {
            return Err(Error::invalid(format!("{} bytes do not make a {ty}", bytes.len())));
        }
        Ok(Self { ty, bytes })
    }

    /// A tensor whose elements all have the low bits of `bits`.
    pub fn splat(ty: Type, bits: u128) -> Self {
        let bits = bits & u128::MAX.checked_shr(128 - ty.element.bits()).unwrap_or(0);
        Self { bytes: bits.to_le_bytes()[..ty.element.byte_size()].into(), ty }
    }

    /// The tensor's type.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// Whether one stored element stands for all.
    pub fn is_splat(&self) -> bool {
        self.bytes.len() == self.ty.element.byte_size()
    }

    /// The bytes as stored: one element for a splat, and otherwise all.
    pub fn stored_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The bytes of all elements.
    pub fn to_bytes(&self) -> Vec<u8> {
        if self.is_splat() { self.bytes.repeat(self.ty.element_count()) } else { self.bytes.to_vec() }
    }

    /// The bits of the element at a row-major position. A complex number has its real part in the low half.
    pub fn bits(&self, position: usize) -> u128 {
        let size = self.ty.element.byte_size();
        let start = if self.is_splat() { 0 } else { position * size };
        let mut bytes = [0; 16];
        bytes[..size].copy_from_slice(&self.bytes[start..start + size]);
        u128::from_le_bytes(bytes) & u128::MAX.checked_shr(128 - self.ty.element.bits()).unwrap_or(0)
    }
}
