//! Divides a program among its devices, and puts the compiler's questions to the caller's partitioners.

use ferrule_compiler::{self as compiler, Devices, Distribution, Partitioned};
use ferrule_pjrt::{ArrayType, CustomOp, Program, Result, Sharding};
use ferrule_stablehlo::{self as stablehlo, ErrorKind, Module, Type};

use crate::describe::{array_type, sharding};
use crate::program_error;

pub(crate) fn partition(module: &Module, source: Program<'_>) -> Result<Partitioned> {
    let options = source.options;
    let devices = Devices {
        replica_count: options.replica_count,
        partition_count: options.partition_count,
        free_parameters: &options.free_parameter_shardings,
        free_results: &options.free_result_shardings,
    };
    compiler::partition(module, devices, &|op| ask(source, op)).map_err(program_error)
}

fn ask(source: Program<'_>, op: &compiler::CustomOp) -> stablehlo::Result<Option<compiler::CustomPartition>> {
    let partition_count = source.options.partition_count;
    let arrays = |arrays: &[(Type, Distribution)]| -> Vec<(ArrayType, Sharding)> {
        arrays.iter().map(|(ty, spread)| (array_type(ty), sharding(spread))).collect()
    };
    let (operands, results) = (&arrays(&op.operands), &arrays(&op.results));
    let question = CustomOp { target: op.target, config: op.config, operands, results };
    let failed =
        |error: ferrule_pjrt::Error| stablehlo::Error { kind: ErrorKind::Failed, message: error.to_string() };
    let Some(answer) = source.partitioners.partition(question, partition_count).map_err(failed)? else {
        return Ok(None);
    };
    let spread = |(sharding, (ty, _)): (Sharding, &(Type, Distribution))| match sharding {
        Sharding::Replicated => Distribution {
            tiles: vec![1; ty.rank()],
            unreduced: 1,
            partitions: (0..partition_count).collect(),
        },
        Sharding::Tiled { tiles, unreduced, partitions } => Distribution { tiles, unreduced, partitions },
    };
    Ok(Some(compiler::CustomPartition {
        module: stablehlo::read(&answer.code).map_err(|error| error.within("the partitioner's program"))?,
        operands: answer.operands.into_iter().zip(&op.operands).map(spread).collect(),
        results: answer.results.into_iter().zip(&op.results).map(spread).collect(),
    }))
}
