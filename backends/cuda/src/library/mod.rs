//! NVIDIA's libraries. Each is opened when a program first needs it, and none is required.
//!
//! cudarc would open them by names that may find a version which the driver cannot serve. So they are opened
//! here, and cudarc supplies the signatures, types and constants.

/// Calls a library's function with the signature that cudarc has for it. Arguments are cast with `as`.
macro_rules! call {
    (@infer $argument:expr) => { _ };
    ($library:expr, $module:ident::$function:ident($($argument:expr),*)) => {{
        let (name, declared) = (stringify!($function), $module::$function as unsafe fn($(call!(@infer $argument)),*) -> _);
        $crate::library::Binding::find(declared, $library, name)
            .and_then(|function| ferrule_gpu::vendor::check(name, function($($argument as _),*)))
    }};
}

mod convolution;
mod linalg;
pub mod product;

use std::sync::Arc;

use ferrule_compiler::Call;
use ferrule_gpu::Plan;
use ferrule_gpu::vendor::convolution::Convolver;
use ferrule_gpu::vendor::linalg::Linalg;
use ferrule_gpu::vendor::{Blas, Context, Library, Optional, Routine, served};
use ferrule_pjrt::Result;
use ferrule_stablehlo::OpKind;

use crate::toolkit::Toolkit;

/// The type of one of cudarc's functions.
pub trait Binding: Sized {
    /// The C function. Its status is a plain number, since a newer library may give one that cudarc lacks.
    type Foreign: Copy;

    /// # Safety
    /// The function of this name has this signature.
    unsafe fn find(self, library: &Library, name: &str) -> Result<Self::Foreign> {
        // SAFETY: the caller's.
        unsafe { library.function(name) }
    }
}

macro_rules! bindings {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<Status, $first, $($rest),*> Binding for unsafe fn($first, $($rest),*) -> Status {
            type Foreign = unsafe extern "C" fn($first, $($rest),*) -> u32;
        }
        bindings!($($rest)*);
    };
}
bindings!(A B C D E F G H I J K L M N O P Q R S T U V);

/// The libraries of one device.
pub struct Libraries {
    context: Arc<Context>,
    toolkit: Arc<Toolkit>,
    products: Optional<Arc<Blas>>,
    convolutions: Optional<Convolver>,
    linalg: Linalg<linalg::Solvers>,
}

impl Libraries {
    pub fn new(context: &Arc<Context>, toolkit: &Arc<Toolkit>) -> Self {
        let (products, convolutions) = Default::default();
        Self {
            context: context.clone(),
            toolkit: toolkit.clone(),
            products,
            convolutions,
            linalg: Linalg::new(context, linalg::Solvers::new(context, toolkit)),
        }
    }

    fn opened<'a, T>(
        &self,
        cell: &'a Optional<T>,
        name: &str,
        open: fn(&Toolkit, &Arc<Context>) -> Result<T>,
    ) -> Option<&'a T> {
        cell.get(name, || self.context.with_room(|| open(&self.toolkit, &self.context)))
    }

    pub fn plan(&self, call: &Call) -> Option<Plan<Routine>> {
        let (kind, operands, results) = match call {
            Call::Product(sizes) => {
                return served(
                    "cuBLASLt",
                    call,
                    self.opened(&self.products, "cuBLASLt", product::open)?.plan(sizes),
                );
            }
            Call::Op { kind, operands, results } => (kind, operands, results),
            Call::Pairs(_) | Call::Argsort { .. } => return None,
        };
        let arrays = || operands.iter().chain(results);
        // The libraries count in `int`s, and refuse empty arrays.
        if !arrays().all(|array| (1..=i32::MAX as usize).contains(&array.element_count())) {
            return None;
        }
        if let OpKind::Convolution(_) = kind {
            let convolver = self.opened(&self.convolutions, "cuDNN", convolution::open)?;
            return served("cuDNN", call, convolver.plan(call));
        }
        self.linalg.plan(call)
    }
}
