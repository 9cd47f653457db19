//! How StableHLO spells the cases of its enumerations.

use crate::{Direction, FftKind, PendingReduction, Precision, RngAlgorithm, RngDistribution, Transpose};

pub(crate) const DIRECTIONS: &[(&str, Direction)] = &[
    ("EQ", Direction::Equal),
    ("NE", Direction::NotEqual),
    ("LT", Direction::Less),
    ("LE", Direction::LessEqual),
    ("GT", Direction::Greater),
    ("GE", Direction::GreaterEqual),
];

/// Whether each kind of comparison is the total order. The others follow from the operands' type.
pub(crate) const COMPARISON_TYPES: &[(&str, bool)] =
    &[("NOTYPE", false), ("FLOAT", false), ("SIGNED", false), ("UNSIGNED", false), ("TOTALORDER", true)];

pub(crate) const PRECISIONS: &[(&str, Precision)] =
    &[("DEFAULT", Precision::Default), ("HIGH", Precision::High), ("HIGHEST", Precision::Highest)];

pub(crate) const FFT_KINDS: &[(&str, FftKind)] =
    &[("FFT", FftKind::Fft), ("IFFT", FftKind::Ifft), ("RFFT", FftKind::Rfft), ("IRFFT", FftKind::Irfft)];

pub(crate) const TRANSPOSES: &[(&str, Transpose)] = &[
    ("NO_TRANSPOSE", Transpose::None),
    ("TRANSPOSE", Transpose::Transpose),
    ("ADJOINT", Transpose::Adjoint),
];

pub(crate) const RNG_ALGORITHMS: &[(&str, RngAlgorithm)] = &[
    ("DEFAULT", RngAlgorithm::Default),
    ("THREE_FRY", RngAlgorithm::ThreeFry),
    ("PHILOX", RngAlgorithm::Philox),
];

pub(crate) const RNG_DISTRIBUTIONS: &[(&str, RngDistribution)] =
    &[("UNIFORM", RngDistribution::Uniform), ("NORMAL", RngDistribution::Normal)];

/// Shardy leaves out the word for a sum.
pub(crate) const PENDING_REDUCTIONS: &[(&str, PendingReduction)] =
    &[("", PendingReduction::Sum), ("max", PendingReduction::Maximum), ("min", PendingReduction::Minimum)];
