//! Raw bindings to version 0.115 of the PJRT C API, to the extensions that Ferrule serves, and to XLA's
//! foreign function interface. OpenXLA's headers document each item.
//!
//! The bindings are checked in, so a build needs neither the header nor libclang. `cargo xtask bindings`
//! writes them again, and compares each size and offset with a C compiler's.

#![no_std]

#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
mod bindings {
    include!("generated/bindings.rs");
}

mod partitioner;

pub use bindings::*;
pub use partitioner::*;

/// A struct whose first field, `struct_size`, tells the other side how many of its fields exist.
///
/// # Safety
/// The type starts with that `usize`, and all-zero bytes are a valid value of it.
pub unsafe trait Versioned: Default {
    /// The end of the last field, which is what `struct_size` holds in this version of the API.
    const STRUCT_SIZE: usize;

    /// A value with `struct_size` set and all else zero.
    fn new() -> Self;
}

const fn field_size<Struct, Field>(_: fn(&Struct) -> &Field) -> usize {
    size_of::<Field>()
}

macro_rules! c_struct {
    (PJRT_Api: struct_size extension_start pjrt_api_version $($entry:ident)*) => {
        c_struct!(PJRT_Api: struct_size $($entry)*);

        impl PJRT_Api {
            /// For each function in the table: its name, its offset in bytes, and whether it is set.
            pub fn entries(&self) -> impl Iterator<Item = (&'static str, usize, bool)> {
                [$((stringify!($entry), core::mem::offset_of!(Self, $entry), self.$entry.is_some())),*].into_iter()
            }
        }
    };
    ($name:ident: struct_size $($field:ident)*) => {
        c_struct!($name:);

        // SAFETY: the pattern shows the first field, and zeros are valid as in `default`.
        unsafe impl Versioned for $name {
            const STRUCT_SIZE: usize = {
                let ends = [$(core::mem::offset_of!($name, $field) + field_size(|value: &$name| &value.$field)),*];
                ends[ends.len() - 1]
            };

            fn new() -> Self {
                Self { struct_size: Self::STRUCT_SIZE, ..Self::default() }
            }
        }
    };
    ($name:ident: $($field:ident)*) => {
        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: these structs hold only numbers and nullable pointers.
                unsafe { core::mem::zeroed() }
            }
        }
    };
}

macro_rules! c_structs {
    ($($name:ident: $($field:ident)*;)*) => { $(c_struct!($name: $($field)*);)* };
}

include!("generated/structs.rs");

c_structs! {
    JAX_CustomCallPartitioner_Partition_Args: header;
    PJRT_Register_Custom_Partitioner_Args: struct_size name name_size callbacks;
    PJRT_Register_Batch_Partitionable_Args: struct_size name name_size;
}

/// The type of an entry of [`PJRT_Api`], from which generic code can find the type of its arguments.
pub trait Entry {
    /// The struct that the function takes.
    type Args: Versioned;
}

impl<Args: Versioned, Output> Entry for Option<unsafe extern "C" fn(*mut Args) -> Output> {
    type Args = Args;
}
