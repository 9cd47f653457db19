//! What a product means, and which ones each library has kernels for. Matrices are column-major.

use std::ffi::c_int;

use half::{bf16, f16};

use crate::memory::View;
use crate::report::{Failure, Result};
use crate::settings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    I32,
    /// With the bits of its fraction, and whether it is of AMD's kind, which has no -0.
    F8(i32, bool),
}

use Element::*;

impl Element {
    pub fn new(code: c_int, is_hip: bool) -> Result<Self> {
        let has_own_bytes = settings::architecture().starts_with("gfx94");
        Ok(match code {
            0 => F32,
            1 => F64,
            2 => F16,
            3 => I8,
            10 => I32,
            14 => Bf16,
            28 | 29 if !is_hip => F8(31 - code, false),
            1000 | 1001 if is_hip && has_own_bytes => F8(1003 - code, true),
            _ => return Err(Failure::Misuse(format!("data type {code} is not one of this chip's"))),
        })
    }

    pub fn byte_size(self) -> usize {
        match self {
            I8 | F8(..) => 1,
            F16 | Bf16 => 2,
            F32 | I32 => 4,
            F64 => 8,
        }
    }

    pub fn decode(self, bytes: &[u8]) -> f64 {
        use bytemuck::pod_read_unaligned as read;
        match self {
            F16 => f16::from_bits(read(bytes)).to_f64(),
            Bf16 => bf16::from_bits(read(bytes)).to_f64(),
            F32 => read::<f32>(bytes).into(),
            F64 => read(bytes),
            I8 => read::<i8>(bytes).into(),
            I32 => read::<i32>(bytes).into(),
            F8(bits, is_amds) => {
                let (size, sign) = (i32::from(bytes[0] & 0x7f), if bytes[0] > 0x7f { -1.0 } else { 1.0 });
                let (exponent, bias) = (size >> bits, (1 << (6 - bits)) - 1 + i32::from(is_amds));
                let whole = size % (1 << bits) + (exponent.min(1) << bits);
                match (is_amds, bits, size) {
                    (true, _, 0) if sign < 0.0 => f64::NAN,
                    (false, 2, 0x7c) => sign * f64::INFINITY,
                    (false, 2, 0x7d..) | (false, 3, 0x7f) => f64::NAN,
                    _ => sign * f64::from(whole) * 2f64.powi(exponent.max(1) - bias - bits),
                }
            }
        }
    }

    fn encode(self, value: f64) -> Vec<u8> {
        match self {
            F16 => f16::from_f32(value as f32).to_ne_bytes().into(),
            Bf16 => bf16::from_f32(value as f32).to_ne_bytes().into(),
            F32 => (value as f32).to_ne_bytes().into(),
            I32 => (value as i64 as i32).to_ne_bytes().into(),
            _ => value.to_ne_bytes().into(),
        }
    }

    fn round(self, value: f64) -> f64 {
        self.decode(&self.encode(value))
    }

    fn read(self, view: &View, address: usize, count: usize) -> Result<Vec<f64>> {
        Ok(view
            .read(address, count * self.byte_size())?
            .chunks(self.byte_size())
            .map(|it| self.decode(it))
            .collect())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    pub leading: usize,
    pub batch_count: usize,
    pub batch_stride: usize,
    pub is_table: bool,
}

#[derive(Clone, Copy)]
pub struct Description {
    pub scale: Element,
    pub allows_tf32: bool,
    pub transposed: [bool; 2],
    pub adds_bias: bool,
    pub bias: usize,
    pub bias_element: Option<Element>,
}

/// What a heuristic puts in the opaque algorithm, which has 16 bytes at AMD.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Algorithm {
    /// Of A, B, C and D: the most that it was allowed to count on.
    pub alignments: [u16; 4],
    pub workspace_bytes: u16,
    /// Its place in the heuristic's list. Each splits the sums into another number of parts.
    pub rank: u8,
    /// Whether those are kept in the result's type.
    pub has_narrow_parts: bool,
    pub uses_tf32: bool,
}

pub struct Problem {
    pub description: Description,
    /// Of A, B, C and D.
    pub layouts: [Layout; 4],
}

impl Problem {
    /// Checks what no algorithm could mend.
    pub fn check(&self) -> Result {
        let (layouts @ [a, _, c, d], description) = (self.layouts, self.description);
        let ([m, k], [depth, n]) = (self.shape(0), self.shape(1));
        require!(k == depth && [d.rows, d.columns] == [m, n] && c == d, "the shapes do not agree");
        let batch = |layout: &Layout| (layout.batch_count, layout.is_table);
        require!(layouts.iter().all(|layout| batch(layout) == batch(&d)), "the batches differ");
        require!(!description.allows_tf32 || a.element == F32, "TF32 needs operands of f32");
        require!(!description.adds_bias || description.bias != 0, "the bias has no address");
        Ok(())
    }

    /// By the tables in the documents of `cublasLtMatmul`, and the kernels that hipBLASLt ships for each chip.
    pub fn has_kernels(&self, alignments: [u16; 4]) -> bool {
        let ([a, b, _, d], Description { scale, transposed, adds_bias, bias_element, .. }) =
            (self.layouts, self.description);
        let chip = settings::architecture();
        let capability = chip.strip_prefix("sm_").and_then(|number| number.parse::<u32>().ok());
        let lies_in_vectors = |bytes: usize| {
            let is_whole = |(layout, alignment): (&Layout, u16)| {
                let steps = [layout.rows, layout.leading, layout.batch_stride];
                usize::from(alignment) >= bytes
                    && steps.iter().all(|step| (step * layout.element.byte_size()).is_multiple_of(bytes))
            };
            capability.is_none()
                || (transposed == [true, false] && self.layouts.iter().zip(alignments).all(is_whole))
        };
        let has_types = match (a.element, b.element, d.element, scale) {
            (Bf16, Bf16, F32, F32) => chip != "gfx90a",
            (Bf16, Bf16, Bf16, F32)
            | (F16, F16, F16 | F32, F32)
            | (F32, F32, F32, F32)
            | (F64, F64, F64, F64) => true,
            (I8, I8, I32, I32) => lies_in_vectors(4) && (capability.is_none() || d.rows.is_multiple_of(4)),
            (F8(2, false), F8(2, false), ..) => false,
            (F8(..), F8(..), Bf16 | F16 | F32, F32) => {
                lies_in_vectors(16) && capability.is_none_or(|it| it >= 89)
            }
            _ => false,
        };
        let bias = if matches!((a.element, d.element), (F8(..), F32)) { Bf16 } else { d.element };
        has_types && (!adds_bias || (scale != I32 && !d.is_table && bias_element.is_none_or(|it| it == bias)))
    }

    pub fn shape(&self, operand: usize) -> [usize; 2] {
        let Layout { rows, columns, .. } = self.layouts[operand];
        if self.description.transposed[operand] { [columns, rows] } else { [rows, columns] }
    }

    /// An operand as lines along the contracted dimension. In TF32, values keep 10 bits of their fraction.
    fn lines(&self, view: &View, operand: usize, address: usize, in_tf32: bool) -> Result<Vec<Vec<f64>>> {
        let Layout { element, rows, columns, leading, .. } = self.layouts[operand];
        let column = |at| element.read(view, address + at * leading * element.byte_size(), rows);
        let mut columns = (0..columns).map(column).collect::<Result<Vec<_>>>()?;
        for value in columns.iter_mut().flatten().filter(|value| in_tf32 && value.is_finite()) {
            *value = f32::from_bits(((*value as f32).to_bits() + 0x1000) & !0x1fff).into();
        }
        if self.description.transposed[operand] == (operand == 0) {
            return Ok(columns);
        }
        Ok((0..rows).map(|row| columns.iter().map(|column| column[row]).collect()).collect())
    }

    fn start(
        &self,
        view: &View,
        algorithm: &Algorithm,
        at: usize,
        address: usize,
        entry: usize,
    ) -> Result<usize> {
        let Layout { element, batch_stride, is_table, .. } = self.layouts[at];
        if !is_table {
            return Ok(address + entry * batch_stride * element.byte_size());
        }
        let start = bytemuck::pod_read_unaligned(&view.read(address + 8 * entry, 8)?);
        super::require_aligned("a matrix of a table", start, algorithm.alignments[at].into())?;
        Ok(start)
    }

    /// With `adds_c`, beta is 1.
    pub fn run(&self, view: &View, algorithm: &Algorithm, addresses: [usize; 4], adds_c: bool) -> Result {
        let (Layout { element, rows: height, leading, batch_count, .. }, description) =
            (self.layouts[3], self.description);
        let bias = description.adds_bias.then(|| element.read(view, description.bias, height)).transpose()?;
        let part_length = self.shape(0)[1]
            .div_ceil(1 + usize::from(algorithm.rank) + usize::from(algorithm.has_narrow_parts));
        let part_type = if algorithm.has_narrow_parts { element } else { description.scale };
        let dot = |row: &Vec<f64>, column: &[f64]| {
            let part = |(a, b): (&[f64], &[f64])| {
                part_type.round(a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b))
            };
            description.scale.round(row.chunks(part_length).zip(column.chunks(part_length)).map(part).sum())
        };
        for entry in 0..batch_count {
            let start = |at: usize| self.start(view, algorithm, at, addresses[at], entry);
            let [rows, columns] = [0, 1].map(|at| self.lines(view, at, start(at)?, algorithm.uses_tf32));
            let (rows, [c, d]) = (rows?, [start(2)?, start(3)?]);
            for (at, column) in columns?.iter().enumerate() {
                let offset = at * leading * element.byte_size();
                let mut sums: Vec<_> = rows.iter().map(|row| dot(row, column)).collect();
                // As on an H100, where the bias then has a kernel of its own.
                if bias.is_some() && self.layouts.iter().any(|layout| !layout.leading.is_multiple_of(8)) {
                    sums.iter_mut().for_each(|sum| *sum = element.round(*sum));
                }
                for addend in
                    adds_c.then(|| element.read(view, c + offset, height)).transpose()?.iter().chain(&bias)
                {
                    sums.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += addend);
                }
                view.write(
                    d + offset,
                    &sums.into_iter().flat_map(|sum| element.encode(sum)).collect::<Vec<_>>(),
                )?;
            }
        }
        Ok(())
    }
}
