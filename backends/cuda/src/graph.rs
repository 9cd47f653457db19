//! The nodes of CUDA's graphs.

use std::sync::Arc;
use std::{mem, ptr, slice};

use cudarc::driver::sys::CUgraphConditionalNodeType::{CU_GRAPH_COND_TYPE_SWITCH, CU_GRAPH_COND_TYPE_WHILE};
use cudarc::driver::sys::{
    CUDA_CONDITIONAL_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS, CUgraphNodeParams, CUgraphNodeType,
};
use ferrule_gpu::Grid;
use ferrule_gpu::vendor::{Conditionals, Context};
use ferrule_pjrt::Result;

use crate::loader::ConditionalFunctions;

/// The first version of the driver with nodes that switch.
pub const CONDITIONALS_VERSION: i32 = 12080;

/// A `CUgraphEdgeData` of the programmatic type, from a kernel's programmatic port.
const PROGRAMMATIC_EDGE: &[u8; 8] = &[1, 0, 1, 0, 0, 0, 0, 0];

pub fn kernel_node(function: usize, grid: Grid, parameters: *mut *mut usize) -> CUDA_KERNEL_NODE_PARAMS {
    CUDA_KERNEL_NODE_PARAMS {
        func: function as _,
        gridDimX: grid.blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: grid.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: grid.shared_bytes,
        kernelParams: parameters.cast(),
        extra: ptr::null_mut(),
        kern: ptr::null_mut(),
        ctx: ptr::null_mut(),
    }
}

pub struct ConditionalNodes {
    pub functions: ConditionalFunctions,
    pub context: Arc<Context>,
    /// The driver's handle for `context`.
    pub primary: usize,
}

impl Conditionals for ConditionalNodes {
    unsafe fn condition(&self, graph: usize) -> Result<usize> {
        let (create, mut condition) = (self.functions.GraphConditionalHandleCreate, 0);
        // SAFETY: the graph is alive, and `condition` is a place for the result.
        let call = |_: &_| unsafe { create(&mut condition, graph, self.primary, 0, 0) };
        self.context.call("make a condition", call)?;
        Ok(condition)
    }

    unsafe fn overlap(&self, graph: usize, earlier: usize, later: usize) -> Result<()> {
        let (add, edge) = (self.functions.GraphAddDependencies, PROGRAMMATIC_EDGE.as_ptr().cast());
        // SAFETY: the caller's, and there is one of each.
        self.context.call("let two kernels overlap", |_| unsafe { add(graph, &earlier, &later, edge, 1) })
    }

    unsafe fn add(
        &self,
        graph: usize,
        after: &[usize],
        condition: usize,
        branches: Option<usize>,
    ) -> Result<(usize, Vec<usize>)> {
        let (mut node, count) = (0, branches.unwrap_or(1));
        // SAFETY: all that is reserved or unused must be zero. The driver points to one graph for each body.
        unsafe {
            let mut description: CUgraphNodeParams = mem::zeroed();
            description.type_ = CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            description.__bindgen_anon_1.conditional = CUDA_CONDITIONAL_NODE_PARAMS {
                handle: condition as u64,
                type_: if branches.is_some() { CU_GRAPH_COND_TYPE_SWITCH } else { CU_GRAPH_COND_TYPE_WHILE },
                size: count as u32,
                phGraph_out: ptr::null_mut(),
                ctx: self.primary as _,
            };
            let (add, place) = (self.functions.GraphAddNode, (&raw mut description).cast());
            self.context.call("add control flow to a graph", |_| {
                add(&mut node, graph, after.as_ptr(), ptr::null(), after.len(), place)
            })?;
            let bodies = description.__bindgen_anon_1.conditional.phGraph_out;
            Ok((node, slice::from_raw_parts(bodies.cast::<usize>(), count).to_vec()))
        }
    }
}
