//! Finds an NVRTC that the driver can serve and that knows the device.

use std::ffi::c_int;

use ferrule_gpu::vendor::{CompilerFunctions, Library, check};
use ferrule_gpu::{Described, Dialect, Model};
use ferrule_pjrt::{Code, CreateOptions, Error, Result};

use crate::toolkit::Toolkit;

pub struct Compiler {
    functions: CompilerFunctions,
    options: Vec<String>,
    /// Its version and options.
    pub description: String,
}

pub fn function_name(name: &str) -> String {
    format!("nvrtc{}", name.replace("GetCode", "GetCUBIN"))
}

impl Compiler {
    /// A compiler for a compute capability, such as 90.
    pub fn find(toolkit: &Toolkit, capability: i32) -> Result<Self> {
        let mut causes = Vec::new();
        for name in toolkit.names("nvrtc", 0) {
            match toolkit.search.open(&[name]).and_then(|library| Self::new(&library, capability)) {
                Ok(compiler) => return Ok(compiler),
                Err(error) => causes.push(error.to_string()),
            }
        }
        // CUDA 13 dropped the chips before Turing.
        let newest = toolkit.majors[0] >= 13 && capability >= 75;
        let package = if newest { "nvidia-cuda-nvrtc" } else { "nvidia-cuda-nvrtc-cu12" };
        let causes = causes.join(". ");
        Err(Error::new(
            Code::NotFound,
            format!("there is no NVRTC for this GPU: {causes}. Run `pip install -U {package}`"),
        ))
    }

    fn new(library: &Library, capability: i32) -> Result<Self> {
        // SAFETY: a test compares these functions with NVIDIA's declarations.
        let functions = unsafe { CompilerFunctions::find(library, function_name) }?;
        let (major, minor) = functions.version()?;
        // Some of NVIDIA's wheels do not find their own second half.
        library.preload_sibling(&format!("libnvrtc-builtins.so.{major}.{minor}"));
        let architecture = best_architecture(&architectures(library)?, capability).ok_or_else(|| {
            Error::new(Code::NotFound, format!("NVRTC {major}.{minor} does not know sm_{capability}"))
        })?;
        // Only binaries for Hopper alone may have its warpgroups' products.
        let suffix = if capability == 90 { "a" } else { "" };
        let mut options = vec![
            format!("--gpu-architecture=sm_{architecture}{suffix}"),
            "--fmad=false".into(),
            "--std=c++17".into(),
        ];
        if (major, minor) >= (12, 4) {
            options.push("--minimal".into());
        }
        Ok(Self { functions, description: format!("NVRTC {major}.{minor} {}", options.join(" ")), options })
    }

    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.functions.compile(source, &self.options)
    }
}

/// A GPU by its name, with NVRTC and no driver.
pub fn describe(name: &str, options: &CreateOptions) -> Result<Described> {
    let model = Model::find(Dialect::Cuda, name)?;
    let capability = model.architecture.replace('.', "").parse().map_err(Error::internal)?;
    let toolkit = Toolkit::new(options, i32::MAX).expect("such a driver serves every version");
    let compiler = Compiler::find(&toolkit, capability)?;
    Described::new(model, compiler.description.clone(), move |source| compiler.compile(source))
}

fn architectures(library: &Library) -> Result<Vec<c_int>> {
    // SAFETY: both functions take a pointer to `int`s, and the first says how many the second writes.
    let query = |name, to: *mut c_int| unsafe {
        check(name, library.function::<unsafe extern "C" fn(*mut c_int) -> u32>(name)?(to))
    };
    let mut count = 0;
    query("nvrtcGetNumSupportedArchs", &mut count)?;
    let mut architectures = vec![0; count as usize];
    query("nvrtcGetSupportedArchs", architectures.as_mut_ptr())?;
    Ok(architectures)
}

/// A binary runs on later chips of its own generation.
fn best_architecture(known: &[c_int], capability: i32) -> Option<c_int> {
    known.iter().copied().filter(|&known| known / 10 == capability / 10 && known <= capability).max()
}

#[cfg(test)]
mod tests {
    use super::best_architecture;

    #[test]
    fn a_new_chip_takes_a_binary_of_its_own_generation_only() {
        let best = |capability| best_architecture(&[75, 80, 86, 90, 120], capability);
        assert_eq!([70, 86, 89, 100, 121].map(best), [None, Some(86), Some(86), None, Some(120)]);
    }
}
