//! A program as it was written: MLIR's generic ops, which both readers produce and `lower` turns into the IR.
//!
//! Names of ops are StableHLO's, and names of attributes are VHLO's, which has no nested structures. Types
//! and attributes are shared, so a tree is no larger than its source. What Ferrule cannot use is kept as a
//! placeholder, so that the error can name the op that needs it.

mod attribute;
pub(crate) mod cases;
mod place;
mod types;

use std::ops::Range;
use std::rc::Rc;

pub(crate) use attribute::*;
pub(crate) use place::*;
pub(crate) use types::*;

use crate::Location;

/// A whole program.
#[derive(Default)]
pub(crate) struct Tree {
    /// The names that ops refer to.
    pub names: Vec<String>,
    /// The type of each value.
    pub values: Vec<TypeNode>,
    /// The operands of all ops, as positions in `values`.
    pub operands: Vec<usize>,
    /// The attributes that belong to each op's definition.
    pub properties: Vec<(&'static str, Node)>,
    /// The places that ops refer to.
    pub locations: Vec<Option<Location>>,
    /// The ops at the top: one module, or a module's contents.
    pub top: Block,
}

/// A region's only block.
#[derive(Default)]
pub(crate) struct Block {
    /// Positions in [`Tree::values`].
    pub parameters: Range<usize>,
    /// The ops, with the terminator. A region without a block has none.
    pub ops: Vec<Operation>,
}

/// An op of any dialect.
#[derive(Default)]
pub(crate) struct Operation {
    /// A position in [`Tree::names`].
    pub name: usize,
    /// Positions in [`Tree::operands`].
    pub operands: Range<usize>,
    /// Positions in [`Tree::values`].
    pub results: Range<usize>,
    /// Positions in [`Tree::properties`].
    pub properties: Range<usize>,
    /// Any other attributes.
    pub dictionary: Option<Rc<Dictionary>>,
    pub regions: Vec<Block>,
    /// A position in [`Tree::locations`].
    pub location: Option<usize>,
}

impl Tree {
    /// An op's attribute, wherever it was written.
    pub fn attribute<'a>(&'a self, op: &'a Operation, name: &str) -> Option<&'a Node> {
        let property = self.properties[op.properties.clone()].iter().find(|(key, _)| *key == name);
        property.map(|(_, node)| node).or_else(|| op.dictionary.as_ref()?.get(name))
    }
}
