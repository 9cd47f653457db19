//! Element types and tensor types.
//!
//! In memory a tensor is dense and row-major. An element narrower than a byte takes a whole byte and sits
//! in its low bits; readers ignore the other bits and writers clear them. A boolean is 0 or 1.

use std::fmt;

use smallvec::SmallVec;

/// Dimension sizes, or a list of dimension numbers.
pub type Dimensions = SmallVec<[usize; 4]>;

/// One signed number for each dimension, such as a padding.
pub type Offsets = SmallVec<[i64; 4]>;

/// The families of element types that the specification tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Family {
    Token,
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
}

macro_rules! element_types {
    ($($variant:ident $name:literal $family:ident $bits:literal,)*) => {
        /// The type of one element.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum ElementType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl ElementType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in StableHLO's text form.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The family that the type belongs to.
            pub const fn family(self) -> Family {
                match self { $(Self::$variant => Family::$family,)* }
            }

            /// The number of bits that carry the value.
            pub const fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits,)* }
            }
        }
    };
}

element_types! {
    Token "!stablehlo.token" Token 0,
    Bool "i1" Bool 1,
    I2 "i2" Signed 2,
    I4 "i4" Signed 4,
    I8 "i8" Signed 8,
    I16 "i16" Signed 16,
    I32 "i32" Signed 32,
    I64 "i64" Signed 64,
    U2 "ui2" Unsigned 2,
    U4 "ui4" Unsigned 4,
    U8 "ui8" Unsigned 8,
    U16 "ui16" Unsigned 16,
    U32 "ui32" Unsigned 32,
    U64 "ui64" Unsigned 64,
    F4E2M1FN "f4E2M1FN" Float 4,
    F6E2M3FN "f6E2M3FN" Float 6,
    F6E3M2FN "f6E3M2FN" Float 6,
    F8E3M4 "f8E3M4" Float 8,
    F8E4M3 "f8E4M3" Float 8,
    F8E4M3FN "f8E4M3FN" Float 8,
    F8E4M3FNUZ "f8E4M3FNUZ" Float 8,
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" Float 8,
    F8E5M2 "f8E5M2" Float 8,
    F8E5M2FNUZ "f8E5M2FNUZ" Float 8,
    F8E8M0FNU "f8E8M0FNU" Float 8,
    BF16 "bf16" Float 16,
    F16 "f16" Float 16,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "complex<f32>" Complex 64,
    C128 "complex<f64>" Complex 128,
}

impl ElementType {
    /// The bytes that one element takes in memory.
    pub const fn byte_size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is a signed or an unsigned integer type.
    pub const fn is_integer(self) -> bool {
        matches!(self.family(), Family::Signed | Family::Unsigned)
    }

    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.family(), Family::Float)
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self.family(), Family::Complex)
    }

    /// The type of a complex number's parts; any other type is its own.
    pub const fn real_part(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The type of a value: a tensor of static shape, or a token.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each element.
    pub element: ElementType,
    /// The size of each dimension, outermost first.
    pub shape: Dimensions,
}

impl Type {
    /// A tensor type.
    pub fn new(element: ElementType, shape: &[usize]) -> Self {
        Self { element, shape: Dimensions::from_slice(shape) }
    }

    /// A tensor type of rank 0.
    pub fn scalar(element: ElementType) -> Self {
        Self::new(element, &[])
    }

    /// The same shape, with another element type.
    pub fn with_element(&self, element: ElementType) -> Self {
        Self::new(element, &self.shape)
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements. The verifier makes sure that it cannot overflow.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that the whole tensor takes in memory.
    pub fn byte_size(&self) -> usize {
        self.element_count() * self.element.byte_size()
    }

    /// The distance, in elements, between neighbours along each dimension.
    pub fn strides(&self) -> Dimensions {
        let mut strides = self.shape.clone();
        let mut stride = 1;
        for size in strides.iter_mut().rev() {
            stride *= std::mem::replace(size, stride);
        }
        strides
    }
}

/// Writes StableHLO's text form, such as `tensor<2x3xf32>`.
impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.element == ElementType::Token {
            return self.element.fmt(formatter);
        }
        formatter.write_str("tensor<")?;
        self.shape.iter().try_for_each(|size| write!(formatter, "{size}x"))?;
        write!(formatter, "{}>", self.element)
    }
}
