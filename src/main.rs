//! The `planrail` command: a thin shell over the library.

mod cli;
mod demo;
mod eval;

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    limit_malloc_arenas();
    cli::main()
}

/// glibc reserves 64 MiB of address space for each arena. Under `ulimit -v`, a plan could then exhaust the address
/// space before it reached its own memory limit, and the process would abort.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "`mallopt` takes two integers, and no other thread exists yet")]
fn limit_malloc_arenas() {
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 2) };
}
