//! Kernels that fold rows and then use the results.

use ferrule_stablehlo::ValueId;

use super::Lowering;
use super::index::Index;
use crate::fuse::{Group, Output, RowWork};
use crate::kernel::{Columns, Form, Role, Rows, Store};

impl<'a> Lowering<'a, '_> {
    pub(super) fn rows(&mut self, group: &Group<'a>, work: &RowWork<'a>) -> (Vec<Store>, Form) {
        let shape = work.shape;
        let row = self.indexer.dimensions(&shape[..1], Role::Parallel);
        let column = self.indexer.dimensions(&shape[1..], Role::Combined);
        let point: Index = row.iter().chain(&column).cloned().collect();

        let (along, down) =
            if work.ends_in_columns { (&[][..], &group.folds[..]) } else { (&group.folds[..], &[][..]) };
        let (mut along, down) = ([along, &work.folds].concat(), [down, &work.columns].concat());
        along.sort_by_key(|op| self.facts.position(op.results[0]));
        let parts = |&value: &ValueId| 1 + usize::from(self.facts.ty(value).element.is_complex());
        let (mut first, mut folds) = (down.iter().flat_map(|op| &op.results).map(parts).sum(), Vec::new());
        for op in along {
            let fold = self.fold_of_matrix(&[op], &point, shape, first);
            first += fold.initial.len();
            folds.push(fold);
        }
        let written: Vec<_> = work.columns.iter().flat_map(|op| op.results.iter().copied()).collect();
        let mut columns = (!down.is_empty()).then(|| Columns {
            fold: self.fold_of_matrix(&down, &point, shape, 0),
            finish: self.whole_values(&written, &column, &shape[1..]),
        });

        let mut stores = self.whole_values(&group.fold_inputs, &point, &shape);
        let mut finish = self.whole_values(&work.outputs, &row, &shape[..1]);
        match &mut columns {
            Some(columns) if work.ends_in_columns => {
                columns.finish.extend(self.outputs(group, &column, &shape[1..]))
            }
            _ if group.folds.is_empty() => stores.extend(self.outputs(group, &point, &shape)),
            _ => finish.extend(self.outputs(group, &row, &shape[..1])),
        }
        (stores, Form::Rows(Rows { folds, finish, columns }))
    }

    /// The stores of values, last first, at an index in some shape with as many elements as each.
    pub(super) fn whole_values(&mut self, values: &[ValueId], index: &Index, shape: &[usize]) -> Vec<Store> {
        let mut stores = Vec::new();
        for &value in values.iter().rev() {
            let index = self.indexer.reshape(index, shape, &self.facts.ty(value).shape);
            stores.extend(self.output(&Output::Whole(value), index));
        }
        stores
    }
}
