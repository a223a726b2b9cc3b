//! How much memory new processes can take.

use std::path::Path;

/// The least of what the machine and each enclosing cgroup have left, in bytes.
pub fn available() -> Option<u64> {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> Option<u64> {
    let machine = field(&root.join("proc/meminfo"), "MemAvailable:").map(|kib| kib * 1024);
    let groups = std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut left: Vec<_> = machine.into_iter().collect();
    for line in groups.lines() {
        let (mount, limit, usage, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("", "memory.max", "memory.current", path),
            [_, "memory", path] => {
                ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", path)
            }
            _ => continue,
        };
        let mount = root.join("sys/fs/cgroup").join(mount);
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        left.extend(groups.filter_map(|group| left_in(&mount.join(group), limit, usage)));
    }
    left.into_iter().min()
}

fn left_in(group: &Path, limit: &str, usage: &str) -> Option<u64> {
    // The usage counts cached files, which the kernel drops before it kills anything.
    let cached =
        ["inactive_file ", "active_file "].map(|label| field(&group.join("memory.stat"), label));
    let used = field(&group.join(usage), "")?.saturating_sub(cached.into_iter().flatten().sum());
    Some(field(&group.join(limit), "")?.saturating_sub(used))
}

fn field(file: &Path, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::write_atomically;

    #[test]
    fn a_limit_on_an_enclosing_cgroup_counts_without_its_cached_files() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            write_atomically(&root.path().join(path), text.as_bytes()).unwrap();
        };
        write("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:   8 kB\n");
        assert_eq!(available_under(root.path()), Some(8192));

        write("proc/self/cgroup", "0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/step/memory.current", "1\n");
        write("sys/fs/cgroup/job/memory.max", "5000\n");
        write("sys/fs/cgroup/job/memory.current", "3000\n");
        write("sys/fs/cgroup/job/memory.stat", "anon 2000\ninactive_file 700\nactive_file 300\n");
        assert_eq!(available_under(root.path()), Some(3000));
    }
}
