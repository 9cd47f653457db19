//! The text of types.

use smallvec::SmallVec;

use super::Parser;
use crate::syntax::{Tuple, TypeNode};
use crate::{ElementType, Error, Result};

/// The type that one word stands for.
pub(super) fn named_type(word: &str) -> Option<TypeNode> {
    let width = |prefix| word.strip_prefix(prefix)?.parse().ok();
    TypeNode::element(word).or_else(|| match word {
        "index" => Some(TypeNode::Element(ElementType::I64)),
        "tf32" => Some(TypeNode::Tf32),
        "none" => Some(TypeNode::None),
        "f80" | "f128" => Some(TypeNode::unsupported(word, &format!("elements of type {word}"))),
        _ => {
            let signed = width("i").or_else(|| width("si")).map(|bits| TypeNode::integer(bits, false));
            signed.or_else(|| width("ui").map(|bits| TypeNode::integer(bits, true)))
        }
    })
}

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<TypeNode> {
        self.nested(|this| match this.cursor.peek() {
            Some(b'(') => {
                let (parameters, results) = this.function_type()?;
                Ok(TypeNode::Function(Tuple::new(parameters)?, Tuple::new(results)?))
            }
            Some(b'!') => this.dialect_type(),
            _ => this.builtin_type(),
        })
    }

    /// The parameters and the results in `(a, b) -> c`.
    pub(super) fn function_type(&mut self) -> Result<(Vec<TypeNode>, Vec<TypeNode>)> {
        let parameters = self.list("()", Self::ty)?;
        self.cursor.expect("->")?;
        Ok((parameters, if self.cursor.is_at("(") { self.list("()", Self::ty)? } else { vec![self.ty()?] }))
    }

    fn builtin_type(&mut self) -> Result<TypeNode> {
        let start = self.cursor;
        match self.cursor.word().unwrap_or_default() {
            "tensor" => self.enclosed("<>", Self::tensor),
            "tuple" => Tuple::new(self.list("<>", Self::ty)?).map(TypeNode::Tuple),
            "complex" => Ok(TypeNode::complex(&self.enclosed("<>", Self::ty)?)),
            word @ ("memref" | "vector") => {
                self.cursor.skip_group()?;
                Ok(TypeNode::unsupported(word, "buffer and vector types"))
            }
            word => named_type(word).ok_or_else(|| start.expected("a type")),
        }
    }

    fn tensor(&mut self) -> Result<TypeNode> {
        let mut shape = SmallVec::<[i64; 8]>::new();
        loop {
            shape.push(match self.cursor.peek() {
                Some(b'0'..=b'9') => self.cursor.integer()?,
                _ if self.cursor.eat("?") || self.cursor.eat("*") => -1,
                _ => break,
            });
            self.cursor.expect("x")?;
        }
        let element = self.ty()?;
        // StableHLO's only encoding gives bounds for dynamic dimensions, which are refused anyway.
        if self.cursor.eat(",") {
            self.attribute()?;
        }
        Ok(TypeNode::tensor(&shape, &element))
    }

    fn dialect_type(&mut self) -> Result<TypeNode> {
        let name = self.cursor.name(b'!')?;
        match name {
            "!stablehlo.token" => Ok(TypeNode::token()),
            "!stablehlo.future" => Tuple::new(self.list("<>", Self::ty)?).map(TypeNode::Tuple),
            _ if !name.contains('.') && !self.cursor.is_at("<") => {
                let undefined = || Error::invalid(format!("the type {name:.80} is not defined"));
                self.type_aliases.get(name).cloned().ok_or_else(undefined)
            }
            _ => {
                if self.cursor.is_at("<") {
                    self.cursor.skip_group()?;
                }
                let what =
                    if name.starts_with("!quant.") { "quantized types" } else { "types of other dialects" };
                Ok(TypeNode::unsupported(name, what))
            }
        }
    }
}
