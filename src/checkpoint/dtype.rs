//! The types of a tensor's elements.

use std::fmt;

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal $meaning:literal,)*) => {
        /// The type of a tensor's elements, which are little-endian.
        ///
        /// It is displayed as safetensors spells it. `C32`, `BC32`, `C128` and `F8_E5M3FNU`, which
        /// only PyTorch stores, follow its pattern.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Dtype {
            $(#[doc = $meaning] $variant,)*
        }

        impl Dtype {
            /// The size of one element. Those below 8 bits are packed without gaps.
            pub const fn bits(self) -> usize {
                match self {
                    $(Self::$variant => $bits,)*
                }
            }

            /// Such as `BF16` or `F8_E4M3`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(super) fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

dtypes! {
    Bool "BOOL" 8 "A byte that is 0 or 1.",
    U8 "U8" 8 "An unsigned integer.",
    U16 "U16" 16 "An unsigned integer.",
    U32 "U32" 32 "An unsigned integer.",
    U64 "U64" 64 "An unsigned integer.",
    I8 "I8" 8 "A signed integer.",
    I16 "I16" 16 "A signed integer.",
    I32 "I32" 32 "A signed integer.",
    I64 "I64" 64 "A signed integer.",
    F4 "F4" 4 "The MX float E2M1, two to a byte.",
    F6E2M3 "F6_E2M3" 6 "The MX float E2M3, four to three bytes.",
    F6E3M2 "F6_E3M2" 6 "The MX float E3M2, four to three bytes.",
    F8E4M3 "F8_E4M3" 8 "PyTorch's `float8_e4m3fn`.",
    F8E4M3Fnuz "F8_E4M3FNUZ" 8 "PyTorch's `float8_e4m3fnuz`.",
    F8E5M2 "F8_E5M2" 8 "PyTorch's `float8_e5m2`.",
    F8E5M2Fnuz "F8_E5M2FNUZ" 8 "PyTorch's `float8_e5m2fnuz`.",
    F8E8M0 "F8_E8M0" 8 "An MX scale: PyTorch's `float8_e8m0fnu`.",
    F16 "F16" 16 "IEEE half precision.",
    Bf16 "BF16" 16 "The upper half of an `F32`.",
    F32 "F32" 32 "IEEE single precision.",
    F64 "F64" 64 "IEEE double precision.",
    C32 "C32" 32 "A complex number of two `F16`.",
    C64 "C64" 64 "A complex number of two `F32`.",
    C128 "C128" 128 "A complex number of two `F64`.",
    F8E5M3Fnu "F8_E5M3FNU" 8 "PyTorch's `float8_e5m3fnu`, which has no sign.",
    Bc32 "BC32" 32 "A complex number of two `BF16`: PyTorch's `bcomplex32`.",
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
