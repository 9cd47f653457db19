//! A back end with two devices, whose programs are single words.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferrule_pjrt::{
    ArrayType, Backend, Chip, CreateOptions, Description, DeviceInfo, ElementType, Error, Event,
    ForeignMemory, HostArray, Launch, MemoryKind, Outcome, Place, Port, Precompiled, Program, Result,
};

/// The most bytes that a buffer can have.
const CAPACITY: usize = 1 << 20;

pub struct Toy {
    version: String,
}

pub enum Memory {
    Own(Vec<u8>),
    Foreign(ForeignMemory),
}

impl Memory {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Foreign(memory) => memory.bytes().unwrap(),
        }
    }
}

/// The program `spin NAME` counts here when it starts, and again when it notices its cancellation.
pub fn spin_marks(name: &str) -> Arc<AtomicUsize> {
    static MARKS: Mutex<Vec<(String, Arc<AtomicUsize>)>> = Mutex::new(Vec::new());
    let mut marks = MARKS.lock().unwrap();
    if marks.iter().all(|(known, _)| known != name) {
        marks.push((name.to_owned(), Arc::default()));
    }
    marks.iter().find(|(known, _)| known == name).unwrap().1.clone()
}

/// Its binary for the program `short later` is another program, which shows whether the binary arrives.
impl Chip for Toy {
    fn device(&self) -> DeviceInfo {
        self.devices().remove(0)
    }

    fn platform_version(&self) -> String {
        self.version.clone()
    }

    fn compile(&self, program: Program<'_>) -> Result<Precompiled> {
        let (name, description) = Backend::compile(self, program)?;
        let binaries = name.replace("later", "increment").into();
        Ok(Precompiled { description, binaries, ..Precompiled::default() })
    }
}

impl Backend for Toy {
    type Buffer = Memory;
    type Executable = String;

    const PLATFORM_NAME: &'static str = "toy";
    const STABLEHLO_VERSION: [i64; 3] = [1, 2, 3];

    /// With a store, the version is what comes back from it.
    fn create(options: &CreateOptions) -> Result<Self> {
        let Some(store) = &options.store else { return Ok(Self { version: "1".into() }) };
        store.put("version", b"stored")?;
        let version = store.get("version", Duration::from_secs(1))?;
        Ok(Self { version: String::from_utf8(version).unwrap() })
    }

    fn platform_version(&self) -> String {
        self.version.clone()
    }

    fn devices(&self) -> Vec<DeviceInfo> {
        vec![DeviceInfo { kind: "toy chip".into(), ..DeviceInfo::default() }; 2]
    }

    fn upload(&self, _: Place, data: &HostArray<'_>) -> Result<Memory> {
        if data.byte_size() > CAPACITY {
            return Err(Error::resource_exhausted("the toy is full"));
        }
        Ok(Memory::Own(data.to_bytes()?.into_owned()))
    }

    fn download(&self, buffer: &Memory, byte_offset: usize, destination: &mut [u8]) -> Result<()> {
        destination.copy_from_slice(&buffer.bytes()[byte_offset..][..destination.len()]);
        Ok(())
    }

    fn is_host_memory(&self, place: Place) -> bool {
        place == Place { device: 1, memory: MemoryKind::Device }
    }

    fn import(&self, _: Place, memory: ForeignMemory) -> Option<Memory> {
        memory.bytes().is_some().then(|| Memory::Foreign(memory))
    }

    /// Each program takes and gives four bytes, or a matrix of six.
    fn compile(&self, program: Program<'_>) -> Result<(String, Description)> {
        let name = String::from_utf8_lossy(program.code).into_owned();
        assert!(name != "panic early", "the compiler fell over");
        let shape = if name.starts_with("matrix") { &[2, 3][..] } else { &[4] };
        let ports = vec![Port::new(ArrayType::new(ElementType::U8, shape))];
        let description = Description {
            name: name.clone(),
            parameters: ports.clone(),
            results: ports,
            donated_parameters: if name == "donate" { vec![0] } else { vec![] },
            ..Description::default()
        };
        Ok((name, description))
    }

    fn chip(model: &str, options: &CreateOptions) -> Result<Box<dyn Chip>> {
        match model {
            "toy chip" => Ok(Box::new(Self::create(options)?)),
            _ => Err(Error::invalid_argument("the only model is the toy chip")),
        }
    }

    fn compile_with(&self, program: Program<'_>, binaries: &[u8]) -> Result<(String, Description)> {
        Backend::compile(self, Program { code: binaries, ..program })
    }

    fn is_short(&self, name: &String) -> bool {
        if name == "learner" {
            return spin_marks("started").load(Ordering::SeqCst) > 0;
        }
        !name.starts_with("long") && !name.starts_with("spin")
    }

    fn is_unpredictable(&self, name: &String) -> bool {
        name.starts_with("surprise")
    }

    fn execute(&self, name: &String, mut launch: Launch<'_, Memory>) -> Result<Outcome<Memory>> {
        let mut argument = launch.arguments.remove(0).remove(0);
        let mut bytes = argument.bytes().to_vec();
        match name.split_once(' ').unwrap_or((name, "")) {
            (_, "panic") => panic!("the kernel fell over"),
            (_, "increment") => bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1)),
            ("donate", _) => bytes.fill(Arc::get_mut(&mut argument).is_some().into()),
            ("learner", _) => {
                let is_first = spin_marks("started").fetch_add(1, Ordering::SeqCst) == 0;
                while is_first && spin_marks("released").load(Ordering::SeqCst) == 0 {
                    std::thread::sleep(Duration::from_millis(1));
                }
                bytes.fill(spin_marks("finished").fetch_add(1, Ordering::SeqCst) as u8);
            }
            ("ask", _) => {
                launch.host.send(0, 1, &bytes)?;
                launch.host.recv(0, 2, &mut bytes)?;
            }
            ("spin" | "surprise", name) => {
                spin_marks(name).fetch_add(1, Ordering::SeqCst);
                while !launch.cancelled.load(Ordering::Relaxed) {
                    std::thread::sleep(Duration::from_millis(1));
                }
                spin_marks(name).fetch_add(1, Ordering::SeqCst);
                return Err(Error::internal("stopped"));
            }
            _ => return Err(Error::invalid_argument("no such program")),
        }
        Ok(Outcome { results: vec![vec![Arc::new(Memory::Own(bytes))]], done: Event::ready() })
    }
}
