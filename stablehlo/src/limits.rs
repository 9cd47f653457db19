//! The limits past which a program is refused with [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge).

use crate::{ElementType, Error, Result, Type};

/// The most regions and calls that may surround an op, counted from any function.
pub const MAX_NESTING: usize = 256;

/// The deepest that attributes, tuple types and locations may nest.
pub const MAX_ATTRIBUTE_NESTING: usize = 32;

/// The most dimensions of a tensor, and the most axes of a mesh.
pub const MAX_RANK: usize = 64;

/// The most bytes in a tensor, not counting dimensions of size 0. It also bounds each stride, dilation
/// and padding.
pub const MAX_TENSOR_BYTES: usize = 1 << 48;

/// The most ops in a function once all its calls are inlined. An op counts once more for every eight
/// operands and results.
pub const MAX_INLINED_OPS: usize = 10_000_000;

/// The most devices in a mesh, and the bound on device numbers.
pub const MAX_DEVICES: usize = 1 << 20;

/// The most bytes by which a program may grow, beyond a multiple of its size, when its tuples are flattened
/// and each op gets its own copy of shared attributes. Constants are never copied.
pub const MAX_EXPANSION_BYTES: usize = 1 << 28;

/// Makes sure that a type's size and strides can be computed without overflow.
pub(crate) fn check_type(ty: &Type) -> Result<()> {
    if ty.rank() > MAX_RANK {
        return Err(Error::too_large(format!("a tensor has rank {}; the limit is {MAX_RANK}", ty.rank())));
    }
    if ty.element == ElementType::Token && ty.rank() > 0 {
        return Err(Error::invalid("tokens cannot be the elements of a tensor"));
    }
    let bytes =
        ty.shape.iter().fold(ty.element.byte_size(), |bytes, &size| bytes.saturating_mul(size.max(1)));
    if bytes > MAX_TENSOR_BYTES {
        return Err(Error::too_large(format!("{ty} is past the limit of {MAX_TENSOR_BYTES} bytes")));
    }
    Ok(())
}

/// Refuses a region or call that is `depth` levels deep, if that is too deep.
pub(crate) fn check_nesting(depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        return Err(Error::too_large(format!("regions and calls nest more than {MAX_NESTING} deep")));
    }
    Ok(())
}

/// Refuses an attribute or type that is `depth` levels deep, if that is too deep.
pub(crate) fn check_attribute_nesting(depth: usize) -> Result<()> {
    if depth > MAX_ATTRIBUTE_NESTING {
        return Err(Error::too_large(format!(
            "attributes or types nest more than {MAX_ATTRIBUTE_NESTING} deep"
        )));
    }
    Ok(())
}
