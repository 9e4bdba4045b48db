//! Ties the life of a command, and of all that it starts, to this process.

pub use platform::ProcessGroup;

#[cfg(unix)]
mod platform {
    use std::io;
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process_group};
    use tokio::process::{Child, Command};

    /// Waits for the end of its input, and then kills its group. The system closes that pipe
    /// however this process ends, even by SIGKILL. The trap lets the watchdog survive a command
    /// that signals its own group.
    const WATCHDOG: &str = "trap '' HUP INT QUIT TERM; read -r _; kill -s KILL 0";

    /// A process group that is killed when this is dropped or this process ends.
    ///
    /// A command in it is also spared the terminal's Ctrl-C, so it can finish its message.
    pub struct ProcessGroup {
        /// The group's leader.
        watchdog: Child,
    }

    impl ProcessGroup {
        /// Starts a group that `command` will join when it is spawned.
        pub fn start_for(command: &mut Command) -> io::Result<ProcessGroup> {
            let watchdog = Command::new("sh")
                .args(["-c", WATCHDOG])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?;
            let group = ProcessGroup { watchdog };
            let id = group
                .id()
                .ok_or_else(|| io::Error::other("the process has no id"))?;
            command.process_group(id.as_raw_nonzero().get());
            Ok(group)
        }

        /// Ends the watch once the command has exited. What it left running on purpose goes on.
        pub async fn release(mut self) {
            // The watchdog is killed before its pipe is closed, so it does not kill the group.
            let _ = self.watchdog.kill().await;
        }

        /// `None` once the group is released.
        fn id(&self) -> Option<Pid> {
            let id = self.watchdog.id()?;
            Pid::from_raw(id.try_into().ok()?)
        }
    }

    impl Drop for ProcessGroup {
        fn drop(&mut self) {
            if let Some(id) = self.id() {
                let _ = kill_process_group(id, Signal::KILL);
            }
        }
    }
}

#[cfg(not(unix))]
mod platform {
    use tokio::process::Command;

    /// This platform has no process groups. A command can be killed, but its children are not.
    pub struct ProcessGroup;

    impl ProcessGroup {
        pub fn start_for(_: &mut Command) -> std::io::Result<ProcessGroup> {
            Ok(ProcessGroup)
        }

        pub async fn release(self) {}
    }
}
