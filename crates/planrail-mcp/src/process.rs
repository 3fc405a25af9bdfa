//! Spawns a server in its own process group with a minimal environment, and terminates the whole group.

#[cfg(unix)]
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::config::ServerConfig;

/// The variables that a program needs to start and to find CA certificates.
#[rustfmt::skip]
pub const INHERITED_VARIABLES: &[&str] = &[
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
    "NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR", "SSL_CERT_FILE",
    "APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE",
    "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE",
];

/// Inherited unless the value contains credentials, which a server gets only through its `env`.
const PROXY_VARIABLES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
];

pub const EOF_GRACE_PERIOD: Duration = Duration::from_millis(200);
pub const SIGTERM_GRACE_PERIOD: Duration = Duration::from_secs(1);

pub struct Process {
    child: Child,
    watchdog: Option<Child>,
    #[cfg(unix)]
    descriptors: std::sync::Arc<DescriptorSlot>,
}

/// Copies of the pipes to a server and to its watchdog, for a keeper process to inherit.
#[cfg(unix)]
pub struct Descriptors {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub watchdog: OwnedFd,
}

#[cfg(unix)]
pub type DescriptorSlot = std::sync::Mutex<Option<Descriptors>>;

#[cfg(unix)]
impl Descriptors {
    fn duplicate(pipes: &Pipes, watchdog: Option<&Child>) -> Option<Self> {
        Some(Self {
            stdin: pipes.stdin.as_fd().try_clone_to_owned().ok()?,
            stdout: pipes.stdout.as_fd().try_clone_to_owned().ok()?,
            stderr: pipes.stderr.as_fd().try_clone_to_owned().ok()?,
            watchdog: watchdog?.stdin.as_ref()?.as_fd().try_clone_to_owned().ok()?,
        })
    }
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdin_monitor: InputMonitor,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// Detects when the process reads its input. It holds a copy of the pipe's read end, so a write cannot fail with
/// `EPIPE` until it is dropped.
pub struct InputMonitor(#[cfg(unix)] std::io::PipeReader);

impl InputMonitor {
    /// Returns when the process has read all that has been written.
    #[cfg(unix)]
    pub async fn wait_until_drained(self) {
        while rustix::io::ioctl_fionread(&self.0).is_ok_and(|byte_count| byte_count > 0) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// The pipe cannot be inspected here, so this allows a typical startup time.
    #[cfg(not(unix))]
    pub async fn wait_until_drained(self) {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

impl Process {
    pub fn spawn(program: &str, config: &ServerConfig) -> Result<(Self, Pipes), String> {
        let directory = config.cwd.as_deref().unwrap_or(Path::new("."));
        let directory = std::path::absolute(directory)
            .ok()
            .filter(|directory| directory.is_dir())
            .ok_or_else(|| format!("its `cwd`, `{}`, is not a directory", directory.display()))?;
        // This also finds `npx.cmd` on Windows.
        let search_path = config.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
        let path = which::which_in(program, search_path, &directory).map_err(|_| {
            let hint = if program.contains(' ') { "; its arguments belong in `args`" } else { "" };
            format!("the program `{program}` was not found or is not executable{hint}")
        })?;

        let mut command = Command::new(path);
        let inherited = INHERITED_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let proxies = PROXY_VARIABLES.iter().filter_map(|name| {
            Some((name, std::env::var_os(name).filter(|value| !value.as_encoded_bytes().contains(&b'@'))?))
        });
        let inherited = inherited.chain(proxies);
        command.args(&config.args).current_dir(directory).env_clear().envs(inherited).envs(&config.env);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let watchdog =
            spawn_watchdog(&mut command).map_err(|error| format!("cannot run `/bin/sh`: {error}"))?;
        let (mut child, stdin_monitor) =
            spawn_with_monitor(command).map_err(|error| format!("cannot run `{program}`: {error}"))?;
        match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => {
                let pipes = Pipes { stdin, stdin_monitor, stdout, stderr };
                let process = Self {
                    #[cfg(unix)]
                    descriptors: std::sync::Arc::new(
                        Descriptors::duplicate(&pipes, watchdog.as_ref()).into(),
                    ),
                    child,
                    watchdog,
                };
                Ok((process, pipes))
            }
            _ => Err(format!("cannot connect to `{program}`")),
        }
    }

    /// The reference is weak because an open copy would hide the end of input from the server and its watchdog.
    #[cfg(unix)]
    pub fn share_descriptors(&self) -> std::sync::Weak<DescriptorSlot> {
        std::sync::Arc::downgrade(&self.descriptors)
    }

    pub async fn wait_for_exit(&mut self) -> Option<ExitStatus> {
        self.child.wait().await.ok()
    }

    /// Terminates the process group, after the server's stdin has been closed. Returns the server's exit status if it
    /// exited before any signal was sent.
    pub async fn terminate(mut self) -> Option<ExitStatus> {
        #[cfg(unix)]
        drop(super::lock(&self.descriptors).take());
        let status = timeout(EOF_GRACE_PERIOD, self.wait_for_exit()).await.ok().flatten();
        if let Some(mut watchdog) = self.watchdog.take()
            && let Some(mut watchdog_stdin) = watchdog.stdin.take()
        {
            let _ = watchdog_stdin.write_all(b"term\n").await;
            let _ = timeout(SIGTERM_GRACE_PERIOD, self.wait_for_exit()).await;
            let _ = watchdog_stdin.write_all(b"kill\n").await;
            drop(watchdog_stdin);
            let _ = watchdog.wait().await;
        }
        let _ = self.child.kill().await;
        status
    }
}

#[cfg(unix)]
fn spawn_with_monitor(mut command: Command) -> std::io::Result<(Child, InputMonitor)> {
    let (reader, writer) = std::io::pipe()?;
    let stdin = ChildStdin::from_std(OwnedFd::from(writer).into())?;
    let mut child = command.stdin(reader.try_clone()?).spawn()?;
    child.stdin = Some(stdin);
    Ok((child, InputMonitor(reader)))
}

#[cfg(not(unix))]
fn spawn_with_monitor(mut command: Command) -> std::io::Result<(Child, InputMonitor)> {
    Ok((command.stdin(Stdio::piped()).spawn()?, InputMonitor()))
}

/// Starts the watchdog: a shell that leads the server's process group and reads a pipe from this process.
///
/// The first line makes it send SIGTERM to the group, and the second SIGKILL. EOF does both, so the server is stopped
/// even if this process gets SIGKILL. The group id cannot be reused while the watchdog is alive.
#[cfg(unix)]
fn spawn_watchdog(server: &mut Command) -> std::io::Result<Option<Child>> {
    let watchdog = Command::new("/bin/sh")
        .args(["-c", "trap '' HUP INT TERM; read _; kill -TERM 0; read _ || sleep 0.5; kill -KILL 0"])
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    server.process_group(watchdog.id().map_or(0, u32::cast_signed));
    Ok(Some(watchdog))
}

#[cfg(not(unix))]
fn spawn_watchdog(server: &mut Command) -> std::io::Result<Option<Child>> {
    server.kill_on_drop(true);
    Ok(None)
}
