//! Records what tasks a piece of work has, and how long each takes, for a model of a machine with more cores.
//!
//! While a thread records, it runs all of its tasks itself. The record is JSON: a *sequence* is a list of items that
//! happen one after another, and an item is
//! - a number: nanoseconds of serial work;
//! - `{"parts": [sequence, …]}`: independent tasks;
//! - `{"graph": [sequence, …], "after": [[position, …], …]}`: tasks, and the predecessors of each;
//! - `{"step": name, "bytes": number, "work": sequence}`: a step of a schedule, and the memory that it touches.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tinyjson::JsonValue as Value;

/// Spares every other thread the look at its own state.
static RECORDERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The innermost sequence, and when its latest item ended.
    static SEQUENCE: RefCell<Option<(Vec<Value>, Instant)>> = const { RefCell::new(None) };
}

/// Calls `work`, and gives its result and one line that holds its sequence.
pub fn record<T>(work: impl FnOnce() -> T) -> (T, String) {
    RECORDERS.fetch_add(1, Relaxed);
    let (result, sequence) = sequence(work);
    RECORDERS.fetch_sub(1, Relaxed);
    (result, sequence.stringify().expect("all numbers are finite") + "\n")
}

/// Whether this thread is inside [`record`].
#[inline]
pub fn is_recording() -> bool {
    RECORDERS.load(Relaxed) > 0 && SEQUENCE.with_borrow(Option::is_some)
}

/// Calls `work`, and records it as a step.
pub fn step<T>(name: &dyn std::fmt::Display, bytes: usize, work: impl FnOnce() -> T) -> T {
    item(|| {
        let (result, work) = sequence(work);
        (result, object([("step", name.to_string().into()), ("bytes", number(bytes)), ("work", work)]))
    })
}

/// Runs and records some tasks, which are independent if no `predecessors` are given.
pub(crate) fn tasks(count: usize, task: &dyn Fn(usize), predecessors: Option<&dyn Fn() -> Vec<Vec<usize>>>) {
    item(|| {
        let tasks: Vec<_> = (0..count).map(|number| sequence(|| task(number)).1).collect();
        let list = |positions: Vec<usize>| Value::Array(positions.into_iter().map(number).collect());
        let after =
            predecessors.map(|predecessors| Value::Array(predecessors().into_iter().map(list).collect()));
        match after {
            Some(after) => ((), object([("graph", tasks.into()), ("after", after)])),
            None => ((), object([("parts", tasks.into())])),
        }
    });
}

fn number(number: usize) -> Value {
    Value::Number(number as f64)
}

fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Object(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

fn sequence<T>(work: impl FnOnce() -> T) -> (T, Value) {
    struct Restore(Option<(Vec<Value>, Instant)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SEQUENCE.set(self.0.take());
        }
    }
    let _outer = Restore(SEQUENCE.replace(Some((Vec::new(), Instant::now()))));
    let result = work();
    end_serial_work();
    (result, SEQUENCE.take().map(|(items, _)| items).unwrap_or_default().into())
}

fn item<T>(work: impl FnOnce() -> (T, Value)) -> T {
    end_serial_work();
    let (result, item) = work();
    SEQUENCE.with_borrow_mut(|sequence| {
        if let Some((items, since)) = sequence {
            items.push(item);
            *since = Instant::now();
        }
    });
    result
}

fn end_serial_work() {
    SEQUENCE.with_borrow_mut(|sequence| {
        if let Some((items, since)) = sequence {
            items.push(number(since.elapsed().as_nanos() as usize));
        }
    });
}
