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

        let column_results: Vec<_> = work.columns.iter().flat_map(|op| op.results.iter().copied()).collect();
        let parts = |&value: &ValueId| 1 + usize::from(self.facts.ty(value).element.is_complex());
        let mut first = column_results.iter().map(parts).sum();
        let mut ops = [&group.folds[..], &work.folds].concat();
        ops.sort_by_key(|op| self.facts.position(op.results[0]));
        let mut folds = Vec::new();
        for op in ops {
            let fold = self.fold_of_matrix(&[op], &point, shape, first);
            first += fold.initial.len();
            folds.push(fold);
        }
        let columns = (!work.columns.is_empty()).then(|| Columns {
            fold: self.fold_of_matrix(&work.columns, &point, shape, 0),
            finish: self.whole_values(&column_results, &column, &shape[1..]),
        });

        let mut stores = self.whole_values(&group.fold_inputs, &point, &shape);
        let mut finish = self.whole_values(&work.outputs, &row, &shape[..1]);
        if group.folds.is_empty() {
            stores.extend(self.outputs(group, &point, &shape));
        } else {
            finish.extend(self.outputs(group, &row, &shape[..1]));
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
