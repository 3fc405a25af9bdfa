//! Receives SIGINT, SIGTERM and SIGHUP on a dedicated thread, which no computation or blocked write can delay.

use std::io;
use std::time::Duration;

use tokio::sync::mpsc;

use super::Exit;

/// How long the process may take to stop after the first signal. A write to a full pipe could block it forever.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

/// Installs the handlers, and returns the exit status of each signal as it arrives.
///
/// `interrupt` runs on the listener's thread, after the first signal is in the channel.
pub fn spawn_listener(
    interrupt: impl FnOnce() + Send + 'static,
) -> io::Result<mpsc::UnboundedReceiver<Exit>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signals = {
        let _guard = runtime.enter();
        Signals::install()?
    };
    let (sender, receiver) = mpsc::unbounded_channel();
    let listen = async move {
        let exit = signals.receive().await;
        let _ = sender.send(exit);
        interrupt();
        let forward_signals = async {
            loop {
                let _ = sender.send(signals.receive().await);
            }
        };
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, forward_signals).await;
        std::process::exit(exit as i32);
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(listen))?;
    Ok(receiver)
}

#[cfg(unix)]
struct Signals {
    interrupt: tokio::signal::unix::Signal,
    terminate: tokio::signal::unix::Signal,
    /// `None` under `nohup`.
    hangup: Option<tokio::signal::unix::Signal>,
}

#[cfg(unix)]
impl Signals {
    fn install() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!is_hangup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    async fn receive(&mut self) -> Exit {
        // A closing terminal sends SIGHUP more than once, and a second signal would abort the graceful shutdown.
        let mut hangup = self.hangup.take();
        tokio::select! {
            _ = self.interrupt.recv() => Exit::Interrupted,
            _ = self.terminate.recv() => Exit::Terminated,
            Some(()) = async { hangup.as_mut()?.recv().await } => Exit::Hangup,
        }
    }
}

#[cfg(unix)]
#[expect(
    unsafe_code,
    reason = "with a null action, `sigaction` only writes to the zeroed struct that it is given"
)]
fn is_hangup_ignored() -> bool {
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn install() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn receive(&mut self) -> Exit {
        self.0.recv().await;
        Exit::Interrupted
    }
}
