//! Random numbers. `rng_bit_generator` gives the same bits as XLA's CPU back end.
//!
//! Both generators are from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".

use std::f64::consts::TAU;

use super::index::{index_at, position_of, tabulate};
use super::number::Number;
use crate::{Dimensions, Error, Literal, Result, RngAlgorithm, RngDistribution, Type};

/// Threefry-2x32 with 20 rounds. The first word of the key, the counter and the result is the low one.
fn threefry(key: u64, counter: u64) -> u64 {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ 0x1BD1_1BDA];
    let (mut first, mut second) =
        ((counter as u32).wrapping_add(low), ((counter >> 32) as u32).wrapping_add(high));
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            first = first.wrapping_add(second);
            second = second.rotate_left(rotation) ^ first;
        }
        first = first.wrapping_add(keys[group % 3]);
        second = second.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    u64::from(first) | u64::from(second) << 32
}

/// Philox-4x32 with 10 rounds, with words in the same order.
fn philox(key: u64, counter: u128) -> u128 {
    let mut keys = [key as u32, (key >> 32) as u32];
    let mut words = [0, 32, 64, 96].map(|shift| (counter >> shift) as u32);
    for _ in 0..10 {
        let (first, second) = (u64::from(words[0]) * 0xD251_1F53, u64::from(words[2]) * 0xCD9E_8D57);
        words = [
            (second >> 32) as u32 ^ words[1] ^ keys[0],
            second as u32,
            (first >> 32) as u32 ^ words[3] ^ keys[1],
            first as u32,
        ];
        keys = [keys[0].wrapping_add(0x9E37_79B9), keys[1].wrapping_add(0xBB67_AE85)];
    }
    words.iter().rev().fold(0, |block, &word| block << 32 | u128::from(word))
}

/// Gives the new state and the output. The state is a key and then a counter; an element narrower than 32
/// bits is the low bits of a 32-bit one.
pub(super) fn rng_bit_generator(
    algorithm: RngAlgorithm,
    state: &Literal,
    output: &Type,
) -> Result<Vec<Literal>> {
    let mut words: Vec<u128> = (0..state.ty().element_count()).map(|position| state.bits(position)).collect();
    if state.ty().element.bits() != 64 || words.len() < 2 {
        return Err(Error::unsupported("the state must be two or three 64-bit integers"));
    }
    let key = words[0] as u64;
    let (output, blocks) = match algorithm {
        RngAlgorithm::ThreeFry => threefry_bits(key, words[1] as u64, output),
        // Without a third word, the key stands in for the counter's high half.
        RngAlgorithm::Default | RngAlgorithm::Philox => {
            philox_bits(key, words[1] | words.get(2).unwrap_or(&words[0]) << 64, output)
        }
    };
    words[1] += blocks as u128;
    if algorithm != RngAlgorithm::ThreeFry && words.len() > 2 {
        words[2] += words[1] >> 64;
    }
    Ok(vec![tabulate(state.ty(), |position| words[position]), output])
}

/// Gives the output and the number of counters used.
fn threefry_bits(key: u64, counter: u64, output: &Type) -> (Literal, usize) {
    let block = |number: usize| u128::from(threefry(key, counter.wrapping_add(number as u64)));
    if output.element.bits() == 64 || output.rank() == 0 {
        return (tabulate(output, block), output.element_count());
    }
    // A block's two words are neighbours along the first dimension of even size, or else the first longest.
    let shape = &output.shape;
    let longest = (0..shape.len()).rev().max_by_key(|&axis| shape[axis]).unwrap_or(0);
    let paired = shape.iter().position(|size| size % 2 == 0).unwrap_or(longest);
    let mut blocks: Dimensions = shape.clone();
    blocks[paired] = shape[paired].div_ceil(2);
    let bits = tabulate(output, |position| {
        let mut index = index_at(shape, position);
        let word = index[paired] % 2;
        index[paired] /= 2;
        block(position_of(&blocks, &index)) >> (32 * word)
    });
    (bits, blocks.iter().product())
}

/// Gives the output and the number of counters used.
fn philox_bits(key: u64, counter: u128, output: &Type) -> (Literal, usize) {
    let width = output.element.bits().max(32) as usize;
    let per_block = 128 / width;
    let bits = tabulate(output, |position| {
        philox(key, counter.wrapping_add((position / per_block) as u128)) >> (position % per_block * width)
    });
    (bits, output.element_count().div_ceil(per_block))
}

/// Draws from a stream that `key` chooses.
pub(super) fn rng(
    distribution: RngDistribution,
    a: &Literal,
    b: &Literal,
    key: u64,
    result: &Type,
) -> Literal {
    let fraction = |bits: u128| (bits as u64 >> 11) as f64 / (1u64 << 53) as f64;
    tabulate(result, |position| {
        let block = philox(key, position as u128);
        match (distribution, Number::at(a, 0), Number::at(b, 0)) {
            (RngDistribution::Uniform, Number::Integer(low), Number::Integer(high)) => {
                Number::Integer(low + (block % (high - low).max(1) as u128) as i128).encode(result.element)
            }
            (RngDistribution::Uniform, low, high) => {
                let bits = (low + (high - low) * Number::Float(fraction(block))).encode(result.element);
                // Rounding must not reach the interval's open end.
                if bits == b.bits(0) { a.bits(0) } else { bits }
            }
            (RngDistribution::Normal, mean, deviation) => {
                let radius = (-2.0 * libm::log1p(-fraction(block))).sqrt();
                let normal = radius * libm::cos(TAU * fraction(block >> 64));
                (mean + deviation * Number::Float(normal)).encode(result.element)
            }
        }
    })
}
