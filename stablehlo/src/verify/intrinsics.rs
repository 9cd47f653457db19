//! The ops that only the compiler makes.

use super::{Check, require};
use crate::{ElementType, Intrinsic, KeyOrder, Result};

/// Whether a shape is another, but for a last dimension that may be shorter.
fn is_cut_short(whole: &[usize], part: &[usize]) -> bool {
    match (whole.split_last(), part.split_last()) {
        (Some((length, rows)), Some((kept, kept_rows))) => rows == kept_rows && kept <= length,
        _ => false,
    }
}

impl Check<'_> {
    pub(super) fn intrinsic(&self, intrinsic: Intrinsic) -> Result<()> {
        match intrinsic {
            Intrinsic::Erf => {
                let [x] = self.operands()?;
                require!(x.element.is_float(), "the operand must be a float");
                self.result_is(x)
            }
            Intrinsic::Argsort => {
                let (keys, result) = (self.operand_types(), self.result()?);
                require!(
                    keys.first().is_some_and(|first| is_cut_short(&first.shape, &result.shape)
                        && keys.iter().all(|key| key.shape == first.shape)),
                    "the keys must have one shape, which the result has but for a shorter last dimension"
                );
                self.result_has(ElementType::I32, &result.shape)
            }
            Intrinsic::Sort(_) => {
                let (operands, results) = (self.operand_types(), self.types(&self.op.results));
                require!(
                    !operands.is_empty() && (operands.len()..=2).contains(&results.len()),
                    "there must be keys, and a result for them and for any values"
                );
                let (keys, kept) = (&operands[0], &results[0]);
                let carried = operands.get(1).map_or(ElementType::I32, |values| values.element);
                require!(
                    KeyOrder::takes(keys.element)
                        && results
                            .iter()
                            .zip([keys.element, carried])
                            .all(|(ty, element)| ty.element == element),
                    "the types of the keys, the values and the results do not fit"
                );
                require!(
                    is_cut_short(&keys.shape, &kept.shape)
                        && operands.iter().all(|ty| ty.shape == keys.shape)
                        && results.iter().all(|ty| ty.shape == kept.shape),
                    "the operands must have one shape, which the results have but for a shorter last dimension"
                );
                Ok(())
            }
            Intrinsic::SumRows => {
                let (operands, result) = (self.operand_types(), self.result()?);
                let fits = match (&operands[..], &result.shape[..]) {
                    ([numbers, places, terms, start @ ..], &[_, width]) => {
                        matches!(numbers.element, ElementType::U16 | ElementType::U32)
                            && places.element == ElementType::I32
                            && [numbers, places].iter().all(|ty| ty.shape[..] == [numbers.element_count()])
                            && terms.shape[..] == [numbers.element_count(), width]
                            && terms.element == result.element
                            && start.len() <= 1
                            && start.iter().all(|&start| start == result)
                    }
                    _ => false,
                };
                require!(fits, "the numbers, places, terms and rows do not fit together");
                Ok(())
            }
            Intrinsic::Undefined => {
                let [first] = self.operands()?;
                require!(first.element_count() == 1, "the operand must be one element");
                self.result_has(first.element, &self.result()?.shape)
            }
            Intrinsic::Pairs { .. } => Ok(()),
            Intrinsic::Seed => self.operands::<0>().and_then(|[]| self.result_has(ElementType::U64, &[2])),
        }
    }
}
