//! The Python extension module. It exchanges JSON text with the package in `python/`, which adds types and blocking.
//!
//! No method blocks on a run. Requests execute on the engine's threads, which report to a callback.

#![cfg(feature = "extension")]

mod call_queue;
mod options;
mod request;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tokio::runtime::{self, Runtime};
use tokio::sync::{mpsc, watch};

use self::call_queue::{CallQueue, QueuedCall};
use self::request::{Decisions, RequestHandler};

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Engine>()?;
    module.add_class::<Work>()
}

#[pyclass(frozen)]
struct Engine {
    engine: planrail::Engine,
    calls: Arc<CallQueue>,
    /// Each request in progress holds a receiver.
    closing: watch::Sender<()>,
    /// `None` after `close`.
    runtime: Mutex<Option<Runtime>>,
}

/// A handle to a request in progress. Dropping it interrupts the run.
#[pyclass(frozen)]
struct Work(Mutex<Option<mpsc::UnboundedSender<Decisions>>>);

#[pymethods]
impl Engine {
    #[new]
    fn new(setup: &str) -> PyResult<Self> {
        let calls = Arc::default();
        let engine = options::build_engine(parse_json(setup)?, &calls).map_err(to_value_error)?;
        let runtime = runtime::Builder::new_multi_thread().enable_all().thread_name("planrail").build()?;
        Ok(Self { engine, calls, closing: watch::Sender::new(()), runtime: Mutex::new(Some(runtime)) })
    }

    fn submit(&self, order: &str, notices: bool, callback: Py<PyAny>) -> PyResult<Work> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let handler = RequestHandler {
            callback: callback.into(),
            emit_progress: notices,
            decisions: receiver,
            closing: self.closing.subscribe(),
        };
        let task = handler.handle_request(self.engine.clone(), parse_json(order)?);
        lock(&self.runtime).as_ref().ok_or_else(|| to_value_error("the agent is closed"))?.spawn(task);
        Ok(Work(Mutex::new(Some(sender))))
    }

    fn next_call(&self, py: Python<'_>) -> Option<QueuedCall> {
        py.detach(|| self.calls.wait_for_call())
    }

    fn reply(&self, py: Python<'_>, call: u64, kind: &str, text: String) {
        py.detach(|| self.calls.send_reply(call, kind, text));
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| {
            let Some(runtime) = lock(&self.runtime).take() else { return };
            runtime.block_on(async {
                self.engine.shutdown().await;
                // Waits until each request has delivered its final message.
                self.closing.send_replace(());
                self.closing.closed().await;
            });
            runtime.shutdown_background();
            self.calls.close();
        });
    }
}

#[pymethods]
impl Work {
    fn answer(&self, answers: &str) -> PyResult<()> {
        if let Some(sender) = &*lock(&self.0) {
            // If the run has stopped, its final message reports the reason.
            let _ = sender.send(parse_json(answers)?);
        }
        Ok(())
    }

    fn interrupt(&self) {
        lock(&self.0).take();
    }
}

fn parse_json<T: serde::de::DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(to_value_error)
}

fn to_value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
