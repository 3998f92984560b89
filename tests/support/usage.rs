//! What this process holds, as Linux reports it.

use std::fs;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    pub threads: usize,
    pub sockets: usize,
}

impl Usage {
    pub fn now() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let threads = status.split_whitespace().skip_while(|word| *word != "Threads:").nth(1).unwrap().parse().unwrap();
        let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|file| fs::read_link(file.ok()?.path()).ok());
        let sockets = targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count();
        Self { threads, sockets }
    }
}
