//! Graphs. Of the nodes that may run, the one that was added last does, so a missing edge shows.

use std::collections::BTreeMap;
use std::ffi::{c_uint, c_void};
use std::slice;
use std::sync::Arc;

use crate::driver::LaunchShape;
use crate::machine::{Handle, Machine, Stream, current_device};
use crate::memory::{Owner, View};
use crate::report::{Failure, Result, give};
use crate::stream::{Work, named};

const CONDITIONAL_NODE: c_uint = 13;
const WHILE: c_uint = 1;
const SWITCH: c_uint = 2;
const OUT_OF_MEMORY: u32 = 2;
/// A graph needs memory of its own on the device.
const GRAPH_BYTES: usize = 1 << 20;
const UPDATE_FAILURE: u32 = 910;

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    /// The addresses of its conditions that no node uses yet. A kernel sets one by writing there.
    conditions: Vec<usize>,
    /// The graphs of its conditional nodes, whose addresses the caller keeps.
    bodies: Vec<Vec<Handle>>,
}

#[derive(Clone)]
struct Node {
    handle: Handle,
    after: Vec<Handle>,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Kernel(Work),
    /// What a captured graph does.
    Child(Vec<Work>),
    Conditional {
        condition: usize,
        is_loop: bool,
        bodies: Vec<Handle>,
    },
}

/// A copy of a graph and of its bodies, each in the order in which it runs. A launch keeps the copy that it found.
struct Executable {
    root: Handle,
    graphs: Arc<BTreeMap<Handle, Vec<Node>>>,
}

/// The start of `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub struct CudaKernel {
    function: Handle,
    shape: LaunchShape,
    parameters: *const *const usize,
    extra: *const c_void,
}

/// `hipKernelNodeParams`.
#[repr(C)]
pub struct HipKernel {
    block: [c_uint; 3],
    extra: *const c_void,
    function: Handle,
    grid: [c_uint; 3],
    parameters: *const *const usize,
    shared_bytes: c_uint,
}

/// `CUgraphNodeParams`, for a conditional node.
#[repr(C)]
pub struct CudaConditional {
    ty: c_uint,
    reserved: [c_uint; 3],
    condition: usize,
    kind: c_uint,
    count: c_uint,
    bodies: *const Handle,
    context: Handle,
    unused: [u64; 26],
}

fn run(graphs: &BTreeMap<Handle, Vec<Node>>, graph: Handle, view: &View) -> Result {
    graphs[&graph].iter().try_for_each(|node| match node.kind {
        Kind::Kernel(ref work) => work(view),
        Kind::Child(ref all) => all.iter().try_for_each(|work| work(view)),
        Kind::Conditional { condition, is_loop, ref bodies } => {
            let value = || view.read(condition, 4).map(|bytes| bytemuck::pod_read_unaligned::<u32>(&bytes));
            if !is_loop {
                bodies.get(value()? as usize).map_or(Ok(()), |&body| run(graphs, body, view))?;
            }
            while is_loop && value()? != 0 {
                run(graphs, bodies[0], view)?;
            }
            // With no default, its value at the next launch is undefined.
            view.spoil(condition, 4)
        }
    })
}

impl Machine {
    unsafe fn add_node(
        &mut self,
        to: *mut Handle,
        graph: Handle,
        after: *const Handle,
        count: usize,
        kind: Kind,
    ) -> Result {
        // SAFETY: the caller passes so many nodes.
        let after = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(after, count) } };
        let (handle, nodes) = (self.create(()), &mut self.get::<Graph>(graph)?.nodes);
        let known = nodes.iter().filter(|node| after.contains(&node.handle)).count();
        require!(known == count, "a dependence is named twice, or is no node of this graph");
        nodes.push(Node { handle, after: after.to_vec(), kind });
        // SAFETY: the caller passes a place for the node.
        unsafe { give(to, handle) }
    }

    unsafe fn cuda_kernel(&mut self, description: *const CudaKernel) -> Result<Kind> {
        // SAFETY: the caller passes a description.
        unsafe {
            let CudaKernel { function, shape, parameters, extra } = *description;
            Ok(Kind::Kernel(named(self.kernel_work(function, shape, parameters, extra)?)))
        }
    }

    unsafe fn hip_kernel(&mut self, description: *const HipKernel) -> Result<Kind> {
        // SAFETY: the caller passes a description.
        unsafe {
            let HipKernel { block, extra, function, grid, parameters, shared_bytes } = *description;
            self.cuda_kernel(&CudaKernel {
                function,
                shape: LaunchShape { grid, block, shared_bytes },
                parameters,
                extra,
            })
        }
    }

    fn child(&mut self, graph: Handle) -> Result<Kind> {
        let work = |node: &Node| match &node.kind {
            Kind::Child(work) => Ok(work.clone()),
            _ => Err(Failure::Misuse("only captured graphs are simulated as children".into())),
        };
        Ok(Kind::Child(
            self.get::<Graph>(graph)?.nodes.iter().map(work).collect::<Result<Vec<_>>>()?.concat(),
        ))
    }

    fn copy_graph(&mut self, graph: Handle, copies: &mut BTreeMap<Handle, Vec<Node>>) -> Result {
        let Graph { nodes, conditions, bodies } = self.get(graph)?;
        require!(conditions.is_empty(), "a condition has no node");
        let (mut left, mut order, bodies) = (nodes.clone(), Vec::new(), bodies.concat());
        while let Some(next) =
            left.iter().rposition(|node| !left.iter().any(|other| node.after.contains(&other.handle)))
        {
            order.push(left.remove(next));
        }
        copies.insert(graph, order);
        bodies.into_iter().try_for_each(|body| self.copy_graph(body, copies))
    }

    fn update_node(&mut self, executable: Handle, handle: Handle, kind: Kind) -> Result {
        let root = self.get::<Executable>(executable)?.root;
        self.get::<Graph>(root)?;
        let graphs = Arc::make_mut(&mut self.get::<Executable>(executable)?.graphs);
        let node = graphs.values_mut().flatten().find(|node| node.handle == handle);
        let node = node.ok_or_else(|| Failure::Misuse("the node is not in the graph".into()))?;
        match (&node.kind, &kind) {
            (Kind::Kernel(_), Kind::Kernel(_)) => {}
            (Kind::Child(old), Kind::Child(new)) if old.len() == new.len() => {}
            (Kind::Child(_), Kind::Child(_)) => return Err(Failure::Status(UPDATE_FAILURE)),
            _ => return Err(Failure::Misuse("the node is of another kind".into())),
        }
        node.kind = kind;
        Ok(())
    }
}

export!(
    #[alias(hipStreamBeginCapture)]
    fn cuStreamBeginCapture_v2(machine: &mut Machine, stream: Handle, mode: c_uint) {
        require!(matches!(mode, 1 | 2), "a global capture forbids other threads to allocate");
        let stream = machine.get::<Stream>(stream)?;
        stream.require_uncaptured()?;
        stream.capture = Some(Vec::new());
        Ok(())
    }

    #[alias(hipStreamEndCapture)]
    fn cuStreamEndCapture(machine: &mut Machine, stream: Handle, graph: *mut Handle) {
        let work = machine.get::<Stream>(stream)?.capture.take();
        let work = work.ok_or_else(|| Failure::Misuse("the stream is not being captured".into()))?;
        let nodes = vec![Node { handle: machine.create(()), after: Vec::new(), kind: Kind::Child(work) }];
        give(graph, machine.create_on_device(Graph { nodes, ..Graph::default() })?)
    }

    #[alias(hipGraphCreate)]
    fn cuGraphCreate(machine: &mut Machine, graph: *mut Handle, flags: c_uint) {
        require!(flags == 0, "the flags must be 0");
        give(graph, machine.create_on_device(Graph::default())?)
    }

    fn cuGraphAddKernelNode_v2(
        machine: &mut Machine,
        node: *mut Handle,
        graph: Handle,
        after: *const Handle,
        count: usize,
        description: *const CudaKernel,
    ) {
        machine.cuda_kernel(description).and_then(|kind| machine.add_node(node, graph, after, count, kind))
    }

    // The later kernel may start early, and then waits for the other. Here it simply starts late.
    fn cuGraphAddDependencies_v2(
        machine: &mut Machine,
        graph: Handle,
        from: *const Handle,
        to: *const Handle,
        edge: *const [u8; 8],
        count: usize,
    ) {
        require!(count == 1 && *edge == [1, 0, 1, 0, 0, 0, 0, 0], "only one programmatic edge is simulated");
        let nodes = &mut machine.get::<Graph>(graph)?.nodes;
        let kernel =
            |handle| nodes.iter().position(|it| it.handle == handle && matches!(it.kind, Kind::Kernel(_)));
        let later = kernel(*from).and(kernel(*to)).filter(|&later| !nodes[later].after.contains(&*from));
        let later =
            later.ok_or_else(|| Failure::Misuse("the edge must be new, and join two kernels".into()))?;
        nodes[later].after.push(*from);
        Ok(())
    }

    fn hipGraphAddKernelNode(
        machine: &mut Machine,
        node: *mut Handle,
        graph: Handle,
        after: *const Handle,
        count: usize,
        description: *const HipKernel,
    ) {
        machine.hip_kernel(description).and_then(|kind| machine.add_node(node, graph, after, count, kind))
    }

    #[alias(hipGraphAddChildGraphNode)]
    fn cuGraphAddChildGraphNode(
        machine: &mut Machine,
        node: *mut Handle,
        graph: Handle,
        after: *const Handle,
        count: usize,
        child: Handle,
    ) {
        machine.child(child).and_then(|kind| machine.add_node(node, graph, after, count, kind))
    }

    fn cuGraphConditionalHandleCreate(
        machine: &mut Machine,
        condition: *mut usize,
        graph: Handle,
        context: Handle,
        default: c_uint,
        flags: c_uint,
    ) {
        let device = current_device()?;
        require!(
            context == device + 1 && [default, flags] == [0; 2],
            "only the current context, with no default, is simulated"
        );
        let address = machine.memory.allocate(Owner::Device(device), 4)?;
        machine.get::<Graph>(graph)?.conditions.push(address);
        give(condition, address)
    }

    fn cuGraphAddNode_v2(
        machine: &mut Machine,
        node: *mut Handle,
        graph: Handle,
        after: *const Handle,
        edges: *const c_void,
        count: usize,
        description: *mut CudaConditional,
    ) {
        let description = &mut *description;
        require!(
            description.ty == CONDITIONAL_NODE && edges.is_null(),
            "only conditional nodes, with plain edges, are simulated"
        );
        require!(description.reserved == [0; 3] && description.unused == [0; 26], "unused bytes must be 0");
        require!(description.context == current_device()? + 1, "the context is not the condition's");
        require!(
            matches!((description.kind, description.count), (WHILE, 1) | (SWITCH, 1..)),
            "the kind has not so many bodies"
        );
        let bodies = (0..description.count)
            .map(|_| machine.create_on_device(Graph::default()))
            .collect::<Result<Vec<_>>>()?;
        let (own, condition) = (machine.get::<Graph>(graph)?, description.condition);
        require!(
            own.conditions.contains(&condition),
            "the condition is another graph's, or has a node already"
        );
        own.conditions.retain(|&other| other != condition);
        own.bodies.push(bodies.clone());
        description.bodies = own.bodies[own.bodies.len() - 1].as_ptr();
        machine.add_node(
            node,
            graph,
            after,
            count,
            Kind::Conditional { condition, is_loop: description.kind == WHILE, bodies },
        )
    }

    #[alias(hipGraphInstantiateWithFlags)]
    fn cuGraphInstantiateWithFlags(machine: &mut Machine, executable: *mut Handle, root: Handle, flags: u64) {
        require!(flags == 0, "no flags are simulated");
        if machine.memory.free_bytes(current_device()?) < GRAPH_BYTES {
            return Err(Failure::Status(OUT_OF_MEMORY));
        }
        let mut graphs = BTreeMap::new();
        machine.copy_graph(root, &mut graphs)?;
        give(executable, machine.create_on_device(Executable { root, graphs: Arc::new(graphs) })?)
    }

    fn cuGraphExecKernelNodeSetParams_v2(
        machine: &mut Machine,
        executable: Handle,
        node: Handle,
        description: *const CudaKernel,
    ) {
        machine.cuda_kernel(description).and_then(|kind| machine.update_node(executable, node, kind))
    }

    #[alias(hipGraphExecChildGraphNodeSetParams)]
    fn hipGraphExecKernelNodeSetParams(
        _: &mut Machine,
        _executable: Handle,
        _node: Handle,
        _description: usize,
    ) {
        Err(Failure::Misuse(
            "in ROCm 6.2 and later, each update leaks device memory until the graph is destroyed".into(),
        ))
    }

    fn cuGraphExecChildGraphNodeSetParams(
        machine: &mut Machine,
        executable: Handle,
        node: Handle,
        child: Handle,
    ) {
        machine.child(child).and_then(|kind| machine.update_node(executable, node, kind))
    }

    #[alias(hipGraphLaunch)]
    fn cuGraphLaunch(machine: &mut Machine, executable: Handle, stream: Handle) {
        let Executable { root, graphs } = machine.get(executable)?;
        let (root, graphs) = (*root, graphs.clone());
        machine.queue(stream, move |view| run(&graphs, root, view))
    }

    #[alias(hipGraphDestroy)]
    fn cuGraphDestroy(machine: &mut Machine, graph: Handle) {
        machine.destroy::<Graph>(graph)
    }

    #[alias(hipGraphExecDestroy)]
    fn cuGraphExecDestroy(machine: &mut Machine, executable: Handle) {
        machine.destroy::<Executable>(executable)
    }
);
