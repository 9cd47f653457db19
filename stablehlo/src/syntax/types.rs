//! Types as written: more than the IR has, such as tuples and functions.

use std::fmt;
use std::rc::Rc;

use crate::limits::{check_attribute_nesting, check_type};
use crate::{ElementType, Error, Result, Type};

/// The most types in a tuple, counted through nested tuples.
const MAX_TUPLE_SIZE: usize = 1 << 20;

/// A type. Cloning is cheap.
#[derive(Clone, PartialEq)]
pub(crate) enum TypeNode {
    /// A tensor that is within the limits, or a token.
    Value(Rc<Type>),
    Element(ElementType),
    /// A tuple, or the future of an asynchronous op.
    Tuple(Rc<Tuple>),
    /// The parameters and the results.
    Function(Rc<Tuple>, Rc<Tuple>),
    Tf32,
    None,
    /// A type that Ferrule cannot use: how to show it, and why not.
    Refused(Rc<(String, Error)>),
}

/// A list of types.
#[derive(PartialEq)]
pub(crate) struct Tuple {
    /// How many types it has, counted through nested tuples.
    pub size: usize,
    depth: usize,
    pub elements: Vec<TypeNode>,
    /// The number of leaves before each element, and then the number of all.
    pub leaves_before: Vec<usize>,
}

impl Tuple {
    pub fn new(elements: Vec<TypeNode>) -> Result<Rc<Self>> {
        let (mut size, mut depth) = (1, 1);
        let (mut leaves, mut leaves_before) = (0, vec![0]);
        for element in &elements {
            leaves += element.leaf_count();
            leaves_before.push(leaves);
            size += element.size();
            depth = depth.max(element.depth() + 1);
        }
        check_attribute_nesting(depth)?;
        if size > MAX_TUPLE_SIZE {
            return Err(Error::too_large(format!("a tuple has more than {MAX_TUPLE_SIZE} elements")));
        }
        Ok(Rc::new(Self { size, depth, elements, leaves_before }))
    }
}

impl TypeNode {
    pub fn token() -> Self {
        Self::Value(Rc::new(Type::scalar(ElementType::Token)))
    }

    /// A type that is valid MLIR, but that the IR lacks.
    pub fn unsupported(text: impl Into<String>, what: &str) -> Self {
        Self::Refused(Rc::new((text.into(), Error::unsupported(format!("{what} are not supported")))))
    }

    /// The integer type of this width, if the IR has it.
    pub fn integer(bits: u64, unsigned: bool) -> Self {
        let name = format!("{}i{bits}", if unsigned { "u" } else { "" });
        Self::element(&name).unwrap_or_else(|| Self::unsupported(&name, &format!("elements of type {name}")))
    }

    /// The element type with this name in StableHLO's text.
    pub fn element(name: &str) -> Option<Self> {
        ElementType::ALL.iter().find(|element| element.name() == name).copied().map(Self::Element)
    }

    pub fn complex(part: &Self) -> Self {
        match part {
            Self::Element(ElementType::F32) => Self::Element(ElementType::C64),
            Self::Element(ElementType::F64) => Self::Element(ElementType::C128),
            _ => Self::unsupported("complex<...>", "complex numbers of other parts than f32 and f64"),
        }
    }

    /// A ranked tensor. A negative size is a dynamic one.
    pub fn tensor(shape: &[i64], element: &Self) -> Self {
        let error = match element {
            _ if shape.iter().any(|&size| size < 0) => Error::unsupported("dynamic shapes are not supported"),
            Self::Element(element) => {
                let ty = Type { element: *element, shape: shape.iter().map(|&size| size as usize).collect() };
                match check_type(&ty) {
                    Ok(()) => return Self::Value(Rc::new(ty)),
                    Err(error) => error,
                }
            }
            Self::Refused(refused) => refused.1.clone(),
            Self::Tf32 => Error::unsupported("elements of type tf32 are not supported"),
            _ => Error::invalid("a tensor's elements must be numbers or booleans"),
        };
        let size = |&size: &i64| if size < 0 { "?x".to_owned() } else { format!("{size}x") };
        let sizes: String = shape.iter().take(crate::MAX_RANK + 1).map(size).collect();
        Self::Refused(Rc::new((format!("tensor<{sizes}{:.80}>", element.to_string()), error)))
    }

    /// How many types this one is made of.
    pub fn size(&self) -> usize {
        match self {
            Self::Tuple(tuple) => tuple.size,
            Self::Function(parameters, results) => parameters.size + results.size,
            _ => 1,
        }
    }

    fn depth(&self) -> usize {
        match self {
            Self::Tuple(tuple) => tuple.depth,
            Self::Function(parameters, results) => parameters.depth.max(results.depth),
            _ => 0,
        }
    }

    /// How many of the IR's values stand for one value of this type.
    pub fn leaf_count(&self) -> usize {
        match self {
            Self::Tuple(tuple) => tuple.leaves_before[tuple.elements.len()],
            _ => 1,
        }
    }

    /// Visits the types of the IR's values that stand for one value of this type.
    pub fn for_each_leaf(&self, visit: &mut impl FnMut(&Type)) -> Result<()> {
        match self {
            Self::Value(ty) => visit(ty),
            Self::Tuple(tuple) => {
                tuple.elements.iter().try_for_each(|element| element.for_each_leaf(visit))?
            }
            Self::Refused(refused) => return Err(refused.1.clone()),
            _ => return Err(Error::unsupported(format!("values of type {self} are not supported"))),
        }
        Ok(())
    }
}

impl fmt::Display for TypeNode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(ty) => ty.fmt(formatter),
            Self::Element(element) => element.fmt(formatter),
            Self::Tuple(tuple) if tuple.size > 32 => formatter.write_str("tuple<...>"),
            Self::Tuple(tuple) => write!(formatter, "tuple<{}>", list_types(&tuple.elements)),
            Self::Function(..) => formatter.write_str("(...) -> (...)"),
            Self::Tf32 => formatter.write_str("tf32"),
            Self::None => formatter.write_str("none"),
            Self::Refused(refused) => write!(formatter, "{:.200}", refused.0),
        }
    }
}

/// Some types for a message, with commas between them.
pub(crate) fn list_types<T: fmt::Display>(types: impl IntoIterator<Item = T>) -> String {
    let mut types = types.into_iter();
    let mut shown: Vec<_> = types.by_ref().take(32).map(|ty| ty.to_string()).collect();
    shown.extend(types.next().map(|_| "...".to_owned()));
    shown.join(", ")
}
