//! cuSOLVER's iterative methods: eigenvalues and singular values.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cudarc::cusolver::sys::cusolverEigMode_t::{self, CUSOLVER_EIG_MODE_NOVECTOR, CUSOLVER_EIG_MODE_VECTOR};
use cudarc::cusolver::sys::{self, cudaDataType};
use ferrule_gpu::vendor::linalg::{Batch, Entries, Function, MOST_ENTRIES, no_routine};
use ferrule_gpu::vendor::session::{Session, own};
use ferrule_gpu::vendor::{Owned, or_warn};
use ferrule_pjrt::Result;
use ferrule_stablehlo::ElementType;

use super::{NONE, sizes, triangle, workspace};

/// The largest matrices that the batched Jacobi methods take.
const BATCHED_JACOBI_LIMIT: usize = 32;
/// Jacobi's SVD is the faster one, but its error grows with the order: on an H100 it is 3e-4 in `f32` at 600.
const JACOBI_LIMIT: usize = 64;
/// Past this, NVIDIA finds the QR iteration faster.
const JACOBI_ROWS: usize = 1024;

fn job(has_vectors: bool) -> cusolverEigMode_t {
    if has_vectors { CUSOLVER_EIG_MODE_VECTOR } else { CUSOLVER_EIG_MODE_NOVECTOR }
}

/// The codes of the batch's type, of its real and of its complex form.
fn types(batch: &Batch) -> [cudaDataType; 3] {
    let [real, complex] = match batch.element().real_part() {
        ElementType::F64 => [cudaDataType::CUDA_R_64F, cudaDataType::CUDA_C_64F],
        _ => [cudaDataType::CUDA_R_32F, cudaDataType::CUDA_C_32F],
    };
    [if batch.element().is_complex() { complex } else { real }, real, complex]
}

/// Default settings, and their handle for a query. Those of a Jacobi method sort the values.
fn settings(solver: &Session, kind: &str) -> Result<(Owned, usize)> {
    let [create, destroy] = ["Create", "Destroy"].map(|verb| format!("cusolverDn{verb}{kind}"));
    // SAFETY: the two functions are a pair.
    let settings = unsafe { own(&solver.library, &solver.context, &create, &destroy) }?;
    let raw = settings.raw();
    Ok((settings, raw))
}

/// The workspace on the host of one of the routines whose names have an X. It lives as long as the plan.
struct HostSpace(Vec<AtomicU64>);

impl HostSpace {
    /// Reserves the workspace on the device too, and gives the size of each.
    fn new(
        batch: &mut Batch,
        solver: &Session,
        most: usize,
        query: Function,
    ) -> Result<(Self, Entries, [usize; 2])> {
        let sizes @ [device_bytes, host_bytes]: [usize; 2] = sizes(batch, solver, most, query)?;
        let words = (0..host_bytes.div_ceil(size_of::<u64>())).map(|_| AtomicU64::new(0));
        Ok((Self(words.collect()), batch.workspace(device_bytes), sizes))
    }

    fn address(&self) -> usize {
        if self.0.is_empty() { NONE } else { self.0.as_ptr().expose_provenance() }
    }
}

pub fn eigh(
    solver: &Arc<Session>,
    batch: &mut Batch,
    n: usize,
    lower: bool,
    places: [Entries; 3],
) -> Result<()> {
    if batch.count > 1 && n <= BATCHED_JACOBI_LIMIT {
        return batched_jacobi_eigh(solver, batch, n, lower, places);
    }
    // It came with CUDA 12.6.2.
    if batch.count > 1
        && or_warn("cuSOLVER's batched eigh", batched_eigh(solver, batch, n, lower, places)).is_some()
    {
        return Ok(());
    }
    let ((settings, raw), [ty, real, _]) = (settings(solver, "Params")?, types(batch));
    let (job, fill, [a, values, info]) = (job(true), triangle(lower), places);
    let query = bound!(solver, sys::cusolverDnXsyevd_bufferSize, |handle, [device, host], _| (
        handle, raw, job, fill, n, ty, NONE, n, real, NONE, ty, device, host
    ))?;
    let (host, work, [work_bytes, host_bytes]) = HostSpace::new(batch, solver, 1, query)?;
    let function = bound!(solver, sys::cusolverDnXsyevd, |handle, [a, values, work, info], _| (
        handle,
        settings.raw(),
        job,
        fill,
        n,
        ty,
        a,
        n,
        real,
        values,
        ty,
        work,
        work_bytes,
        host.address(),
        host_bytes,
        info
    ))?;
    batch.calls(solver, 1, &[a, values, work, info], function);
    Ok(())
}

fn batched_eigh(
    solver: &Arc<Session>,
    batch: &mut Batch,
    n: usize,
    lower: bool,
    [a, values, info]: [Entries; 3],
) -> Result<()> {
    let ((settings, raw), [ty, real, _]) = (settings(solver, "Params")?, types(batch));
    // It counts in `int`s. The documents say elements; JAX keeps to bytes.
    let (job, fill, most) =
        (job(true), triangle(lower), (i32::MAX as usize / a.byte_size).clamp(1, MOST_ENTRIES));
    let query = bound!(solver, sys::cusolverDnXsyevBatched_bufferSize, |handle, [device, host], count| (
        handle, raw, job, fill, n, ty, NONE, n, real, NONE, ty, device, host, count
    ))?;
    let (host, work, [work_bytes, host_bytes]) = HostSpace::new(batch, solver, most, query)?;
    let function = bound!(solver, sys::cusolverDnXsyevBatched, |handle, [a, values, work, info], count| (
        handle,
        settings.raw(),
        job,
        fill,
        n,
        ty,
        a,
        n,
        real,
        values,
        ty,
        work,
        work_bytes,
        host.address(),
        host_bytes,
        info,
        count
    ))?;
    batch.calls(solver, most, &[a, values, work, info], function);
    Ok(())
}

fn batched_jacobi_eigh(
    solver: &Arc<Session>,
    batch: &mut Batch,
    n: usize,
    lower: bool,
    [a, values, info]: [Entries; 3],
) -> Result<()> {
    let ((settings, raw), job, fill) = (settings(solver, "SyevjInfo")?, job(true), triangle(lower));
    let query = typed!(solver, batch, sys::[cusolverDnSsyevjBatched_bufferSize cusolverDnDsyevjBatched_bufferSize
            cusolverDnCheevjBatched_bufferSize cusolverDnZheevjBatched_bufferSize],
        |handle, [length], count| (handle, job, fill, n, NONE, n, NONE, length, raw, count))?;
    let (work, length) = workspace(batch, solver, MOST_ENTRIES, query)?;
    let function = typed!(solver, batch, sys::[cusolverDnSsyevjBatched cusolverDnDsyevjBatched
            cusolverDnCheevjBatched cusolverDnZheevjBatched],
        |handle, [a, values, work, info], count|
        (handle, job, fill, n, a, n, values, work, length, info, settings.raw(), count))?;
    batch.calls(solver, MOST_ENTRIES, &[a, values, work, info], function);
    Ok(())
}

/// It came with CUDA 12.6.2.
pub fn eig(
    solver: &Arc<Session>,
    batch: &mut Batch,
    n: usize,
    [a, values, info]: [Entries; 3],
    vectors: Option<Entries>,
) -> Result<()> {
    // It has no batched form, and goes to and from the host for each matrix.
    if batch.count > n {
        return Err(no_routine());
    }
    let ((settings, raw), [ty, _, complex]) = (settings(solver, "Params")?, types(batch));
    let (left, right) = (job(false), job(vectors.is_some()));
    let query = bound!(solver, sys::cusolverDnXgeev_bufferSize, |handle, [device, host], _| (
        handle, raw, left, right, n, ty, NONE, n, complex, NONE, ty, NONE, n, ty, NONE, n, ty, device, host
    ))?;
    let (host, work, [work_bytes, host_bytes]) = HostSpace::new(batch, solver, 1, query)?;
    let function = bound!(solver, sys::cusolverDnXgeev, |handle, [a, values, v, work, info], _| (
        handle,
        settings.raw(),
        left,
        right,
        n,
        ty,
        a,
        n,
        complex,
        values,
        ty,
        NONE,
        n,
        ty,
        vectors.map_or(NONE, |_| v),
        n,
        ty,
        work,
        work_bytes,
        host.address(),
        host_bytes,
        info
    ))?;
    batch.calls(solver, 1, &[a, values, vectors.unwrap_or(a), work, info], function);
    Ok(())
}

pub fn svd(
    solver: &Arc<Session>,
    batch: &mut Batch,
    shape @ [m, n]: [usize; 2],
    left_columns: usize,
    [a, values, vh, info]: [Entries; 4],
) -> Result<Entries> {
    let has_vectors = left_columns > 0;
    if n > JACOBI_LIMIT || m > JACOBI_ROWS {
        let (u, (function, work)) =
            (batch.elements(m * left_columns), qr_svd(solver, batch, shape, left_columns)?);
        batch.calls(solver, 1, &[a, values, u, vh, work, info], function);
        return Ok(u);
    }
    // Jacobi's methods give V, and want room for both factors even if they are not asked for.
    let (v, parts) = (batch.elements(n * n), 1 + usize::from(batch.element().is_complex()));
    let element = format!("from[((c0 * {n} + c2) * {n} + c1) * {parts} + c3]");
    let adjoint = |batch: &mut Batch, failures: Entries| {
        let expression = format!("info[c0] ? 0 : c3 ? -{element} : {element}");
        has_vectors.then(|| batch.fill(&[vh, v, failures], &[n, n, parts], &expression));
    };
    if batch.count > 1 && m <= BATCHED_JACOBI_LIMIT {
        let u = batch.elements(m * m);
        batched_jacobi_svd(solver, batch, shape, has_vectors, [a, values, u, v, info])?;
        adjoint(batch, info);
        return Ok(u);
    }
    // It may not converge on an ill-conditioned matrix, which then gets the other method. It waits in any case.
    let (u, copy, failures) = (batch.elements(m * left_columns.max(n)), batch.duplicate(a), batch.statuses());
    jacobi_svd(solver, batch, shape, left_columns, [copy, values, u, v, failures])?;
    adjoint(batch, failures);
    batch.clear(info);
    let (function, work) = qr_svd(solver, batch, shape, left_columns)?;
    batch.calls_where_failed(solver, failures, &[a, values, u, vh, work, info], function);
    Ok(u)
}

/// The QR iteration and its workspace. It takes the matrix, values, U, Vᴴ, workspace and status.
fn qr_svd(
    solver: &Session,
    batch: &mut Batch,
    [m, n]: [usize; 2],
    left_columns: usize,
) -> Result<(Function, Entries)> {
    let job = match left_columns {
        0 => b'N',
        _ if left_columns == n => b'S',
        _ => b'A',
    };
    let query = typed!(solver, batch, sys::[cusolverDnSgesvd_bufferSize cusolverDnDgesvd_bufferSize
            cusolverDnCgesvd_bufferSize cusolverDnZgesvd_bufferSize],
        |handle, [length], _| (handle, m, n, length))?;
    let (work, length) = workspace(batch, solver, 1, query)?;
    let function = typed!(solver, batch, sys::[cusolverDnSgesvd cusolverDnDgesvd cusolverDnCgesvd cusolverDnZgesvd],
        |handle, [a, values, u, vh, work, info], _|
        (handle, job, job, m, n, a, m, values, u, m, vh, n, work, length, NONE, info))?;
    Ok((function, work))
}

fn jacobi_svd(
    solver: &Arc<Session>,
    batch: &mut Batch,
    [m, n]: [usize; 2],
    left_columns: usize,
    [a, values, u, v, info]: [Entries; 5],
) -> Result<()> {
    let ((settings, raw), job, is_thin) =
        (settings(solver, "GesvdjInfo")?, job(left_columns > 0), left_columns <= n);
    let query = typed!(solver, batch, sys::[cusolverDnSgesvdj_bufferSize cusolverDnDgesvdj_bufferSize
            cusolverDnCgesvdj_bufferSize cusolverDnZgesvdj_bufferSize],
        |handle, [length], _| (handle, job, is_thin, m, n, NONE, m, NONE, NONE, m, NONE, n, length, raw))?;
    let (work, length) = workspace(batch, solver, 1, query)?;
    let function = typed!(solver, batch, sys::[cusolverDnSgesvdj cusolverDnDgesvdj cusolverDnCgesvdj cusolverDnZgesvdj],
        |handle, [a, values, u, v, work, info], _|
        (handle, job, is_thin, m, n, a, m, values, u, m, v, n, work, length, info, settings.raw()))?;
    batch.calls(solver, 1, &[a, values, u, v, work, info], function);
    Ok(())
}

/// Its U is always square.
fn batched_jacobi_svd(
    solver: &Arc<Session>,
    batch: &mut Batch,
    [m, n]: [usize; 2],
    has_vectors: bool,
    [a, values, u, v, info]: [Entries; 5],
) -> Result<()> {
    let ((settings, raw), job) = (settings(solver, "GesvdjInfo")?, job(has_vectors));
    let query = typed!(solver, batch, sys::[cusolverDnSgesvdjBatched_bufferSize cusolverDnDgesvdjBatched_bufferSize
            cusolverDnCgesvdjBatched_bufferSize cusolverDnZgesvdjBatched_bufferSize],
        |handle, [length], count| (handle, job, m, n, NONE, m, NONE, NONE, m, NONE, n, length, raw, count))?;
    let (work, length) = workspace(batch, solver, MOST_ENTRIES, query)?;
    let function = typed!(solver, batch, sys::[cusolverDnSgesvdjBatched cusolverDnDgesvdjBatched
            cusolverDnCgesvdjBatched cusolverDnZgesvdjBatched],
        |handle, [a, values, u, v, work, info], count|
        (handle, job, m, n, a, m, values, u, m, v, n, work, length, info, settings.raw(), count))?;
    batch.calls(solver, MOST_ENTRIES, &[a, values, u, v, work, info], function);
    Ok(())
}
