//! Keeps libtorch's threads from spinning away a busy machine.
//!
//! A step has hundreds of short parallel parts. By default, OpenMP's threads spin for milliseconds
//! after each. If another program wants one of their cores, that makes training many times slower.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Turns of the loop before a waiting thread sleeps.
const SPIN_COUNT: (&str, &str) = ("GOMP_SPINCOUNT", "300");

/// OpenMP reads its settings before `main`, so this starts the program again, in the same process.
pub fn limit() {
    let is_chosen = [SPIN_COUNT.0, "OMP_WAIT_POLICY"].iter().any(|it| env::var_os(it).is_some());
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    if let (false, Ok(program)) = (is_chosen || has_one_core, env::current_exe()) {
        // If this fails, only speed is lost.
        let _ = Command::new(program).args(env::args_os().skip(1)).envs([SPIN_COUNT]).exec();
    }
}
