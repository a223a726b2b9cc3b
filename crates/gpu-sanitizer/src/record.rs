//! Turns one record of the log, a heading and the indented lines under it, into a finding.

use crate::{
    Allocation, Finding, Frame, Kind,
    scan::{after, before, coordinates, keep, number},
};

/// The most frames, accesses or details that a finding keeps.
const MOST_KEPT: usize = 8;
const MOST_LIBRARIES: usize = 32;

const HEADINGS: [(&str, Kind); 15] = [
    ("Invalid __", Kind::InvalidAccess),
    ("Potential invalid __", Kind::InvalidAccess),
    ("Use-after-free", Kind::InvalidAccess),
    ("Use-before-alloc", Kind::InvalidAccess),
    ("Host API memory access error", Kind::InvalidAccess),
    ("Leaked ", Kind::Leak),
    ("Program hit ", Kind::ApiError),
    ("CUDA API ", Kind::ApiError),
    ("Malloc/Free ", Kind::DeviceHeap),
    ("Race reported between ", Kind::Race),
    ("Uninitialized __", Kind::Uninitialized),
    ("Host API uninitialized ", Kind::Uninitialized),
    ("Unused ", Kind::UnusedMemory),
    ("Barrier error detected", Kind::Barrier),
    ("Deadlock detected", Kind::Barrier),
];

pub(crate) struct Record(Finding);

impl Record {
    pub(crate) fn new(heading: &str) -> Self {
        let heading = without_severity(heading);
        let kind = match HEADINGS.iter().find(|(start, _)| heading.starts_with(start)) {
            Some((_, kind)) => *kind,
            None if heading.contains(" hazard detected at ") => Kind::Race,
            None => Kind::Other,
        };
        let mut record = Self(Finding { kind, count: 1, ..Finding::default() });
        record.read_heading(heading);
        record
    }

    /// The message names the mistake, so it leaves out the addresses and sizes of one report.
    fn read_heading(&mut self, heading: &str) {
        let finding = &mut self.0;
        let message = match finding.kind {
            Kind::Race => "race on shared memory",
            Kind::Leak => "leak of device memory",
            Kind::UnusedMemory => "allocation with unused memory",
            Kind::ApiError => heading,
            _ => [" at ", " on allocation", " called by "].into_iter().fold(heading, before),
        };
        finding.message = keep(message.trim_end_matches('.'));
        finding.api = after(heading, "API call to ").map(api_name);
        finding.block = after(heading, " in block ").and_then(coordinates);
        finding.allocation = allocation(heading);
        if let Some(access) = heading.strip_prefix("Race reported between ") {
            self.read_access(access);
        } else if message != heading {
            self.read_detail(heading);
        }
    }

    pub(crate) fn read_line(&mut self, line: &str) {
        if let Some(frame) = line.strip_prefix("Host Frame:") {
            self.read_host_frame(frame);
        } else if let Some(binary) = line.strip_prefix("in ") {
            // Older releases give a host frame's binary a line of its own.
            self.read_binary(binary);
        } else if let Some(frame) = line.strip_prefix("at ").or(line.strip_prefix("Device Frame:"))
        {
            self.add_device_frame(Frame::parse(frame));
        } else if let Some(thread) = line.strip_prefix("by thread ") {
            self.0.thread = coordinates(thread);
            self.0.block = after(thread, " in block ").and_then(coordinates);
        } else if self.0.kind == Kind::Race && line.contains(" at ") && !line.starts_with("Saved") {
            self.read_access(line.strip_prefix("and ").unwrap_or(line));
        } else if !line.starts_with("Saved host backtrace") {
            self.read_cause(line);
            self.read_detail(line);
        }
    }

    /// `None` if neither the heading nor the layout is a known one.
    pub(crate) fn finish(self) -> Option<Finding> {
        let mut finding = self.0;
        let located = || finding.stack().iter().filter(|frame| frame.location.is_some());
        let culprit = located().find(|frame| !frame.is_intrinsic()).or_else(|| located().next());
        finding.location = culprit.and_then(|frame| frame.location.clone());
        let outermost = finding.device_stack.last().map(|frame| frame.function.clone());
        finding.kernel = outermost.filter(|name| !name.is_empty());
        (finding.kind != Kind::Other || !finding.device_stack.is_empty()).then_some(finding)
    }

    /// A full stack gives up its last frame, since the outermost one names the kernel.
    fn add_device_frame(&mut self, frame: Frame) {
        self.0.device_stack.truncate(MOST_KEPT - 1);
        self.0.device_stack.push(frame);
    }

    /// `function in path:line [0x1f0] in binary`, where any part can be missing.
    fn read_host_frame(&mut self, text: &str) {
        let (place, rest) = text.rsplit_once(" [0x").unwrap_or((text, ""));
        if let Some(binary) = after(rest, "] in ") {
            self.read_binary(binary);
        }
        if self.0.host_stack.len() < MOST_KEPT {
            let frame = Frame::parse(place);
            if !frame.function.is_empty() && !frame.is_rust_dependency() {
                self.0.host_stack.push(frame);
            }
        }
    }

    fn read_binary(&mut self, path: &str) {
        if self.0.libraries.len() < MOST_LIBRARIES {
            self.0.libraries.insert(keep(path.rsplit('/').next().unwrap_or(path)));
        }
    }

    /// `Write access at PLACE`, or `Write Thread (1,0,0) at PLACE`.
    fn read_access(&mut self, text: &str) {
        let Some((who, place)) = text.split_once(" at ") else { return self.read_detail(text) };
        let frame = Frame::parse(place);
        let access = format!("{} in {frame}", keep(before(who, " ")).to_lowercase());
        if self.0.accesses.is_empty() {
            self.0.thread = after(who, "Thread ").and_then(coordinates);
            self.add_device_frame(frame);
        }
        if self.0.accesses.len() < MOST_KEPT && !self.0.accesses.contains(&access) {
            self.0.accesses.push(access);
        }
    }

    /// Takes in what tells apart two mistakes under the same heading.
    fn read_cause(&mut self, line: &str) {
        let finding = &mut self.0;
        if let Some(call) = after(line, " on access by ") {
            finding.api = Some(api_name(call));
            if line.starts_with("Uninitialized ") {
                finding.kind = Kind::Uninitialized;
            }
        } else if let Some(cause) = after(line, " is ")
            && ["Address 0x", "Access at 0x", "Access to 0x"].iter().any(|it| line.starts_with(it))
        {
            finding.message = keep(&format!("{}: {cause}", finding.message));
        } else if finding.allocation.is_none() {
            finding.allocation = allocation(line);
        }
    }

    fn read_detail(&mut self, line: &str) {
        let details = &mut self.0.details;
        if let Some(sentence) = details.last_mut().filter(|_| line.starts_with("and ")) {
            *sentence = keep(&format!("{sentence} {line}"));
        } else if details.len() < MOST_KEPT {
            details.push(keep(line));
        }
    }
}

/// A warning counts as much as an error: racecheck calls a race within one warp a warning.
pub(crate) fn without_severity(heading: &str) -> &str {
    let severities = ["Error: ", "ERROR: ", "Warning: ", "WARNING: "];
    severities.iter().find_map(|it| heading.strip_prefix(it)).unwrap_or(heading)
}

fn api_name(text: &str) -> String {
    keep(before(text, " ").trim_end_matches('.'))
}

/// `Leaked 64 bytes at 0x10`, or an allocation with `0x10` and `of size 64` in either order.
fn allocation(text: &str) -> Option<Allocation> {
    let (size, described) = match text.strip_prefix("Leaked ") {
        Some(leak) => (leak, leak),
        None => after(text, "allocation").and_then(|it| Some((after(it, " of size ")?, it)))?,
    };
    let address = format!("0x{}", before(after(described, " 0x")?, " "));
    Some(Allocation { address: keep(&address), size: number(size)?.0 })
}
