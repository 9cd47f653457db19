//! The handlers and the types of state that this library has been given. They are never removed.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use ferrule_pjrt_sys as sys;

use crate::event::lock;

/// A handler for each stage, by the stage's number.
pub(crate) type Stages = [sys::XLA_FFI_Handler; STAGE_NAMES.len()];
pub(crate) type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

pub(crate) const STAGE_NAMES: [&str; 4] = ["instantiate", "prepare", "initialize", "execute"];
pub(crate) const EXECUTE: usize = sys::XLA_FFI_ExecutionStage_EXECUTE as usize;

static HANDLERS: Mutex<BTreeMap<String, Stages>> = Mutex::new(BTreeMap::new());
/// The stages that wait for their target's `execute`.
static PENDING: Mutex<BTreeMap<String, Stages>> = Mutex::new(BTreeMap::new());
static DELETERS: Mutex<BTreeMap<i64, Deleter>> = Mutex::new(BTreeMap::new());

/// `execute` comes last, and replaces whatever the target had, so a compile never sees half of a bundle.
pub(crate) fn add_handler(target: &str, stage: usize, handler: sys::XLA_FFI_Handler) {
    let mut pending = lock(&PENDING);
    pending.entry(target.to_owned()).or_default()[stage] = handler;
    if stage == EXECUTE {
        lock(&HANDLERS).extend(pending.remove_entry(target));
    }
}

pub(super) fn handler(target: &str) -> Option<Stages> {
    lock(&HANDLERS).get(target).copied()
}

/// Gives the type's id, which is `id` unless that is 0.
///
/// The type has one variable for its id, which XLA and other plugins in the process also read. So a new id comes
/// from the name, and lies far above those that XLA counts out.
pub(crate) fn add_type(name: &[u8], id: i64, deleter: Deleter) -> i64 {
    let id = if id == 0 { (xxhash_rust::xxh3::xxh3_64(name) >> 2 | 1 << 62) as i64 } else { id };
    lock(&DELETERS).insert(id, deleter);
    id
}

pub(super) fn deleter(type_id: i64) -> Deleter {
    lock(&DELETERS).get(&type_id).copied().flatten()
}
