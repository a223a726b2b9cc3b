//! Turns one record of the log, a heading and the indented lines under it, into a finding.

use gpu_core::join;

use crate::{
    finding::{Allocation, Finding, FindingKind},
    frame::Frame,
    scan::{after, before, leading_number, parse_coordinates, printable},
};

/// The most frames, accesses or details that a finding keeps.
const MAX_ITEMS: usize = 8;
const MAX_LIBRARIES: usize = 32;
const ADDRESS_LINES: [&str; 3] = ["Address 0x", "Access at 0x", "Access to 0x"];

const HEADINGS: [(&str, FindingKind); 15] = [
    ("Invalid __", FindingKind::InvalidAccess),
    ("Potential invalid __", FindingKind::InvalidAccess),
    ("Use-after-free", FindingKind::InvalidAccess),
    ("Use-before-alloc", FindingKind::InvalidAccess),
    ("Host API memory access error", FindingKind::InvalidAccess),
    ("Leaked ", FindingKind::Leak),
    ("Program hit ", FindingKind::ApiError),
    ("CUDA API ", FindingKind::ApiError),
    ("Malloc/Free ", FindingKind::DeviceHeap),
    ("Race reported between ", FindingKind::Race),
    ("Uninitialized __", FindingKind::Uninitialized),
    ("Host API uninitialized ", FindingKind::Uninitialized),
    ("Unused ", FindingKind::UnusedMemory),
    ("Barrier error detected", FindingKind::Barrier),
    ("Deadlock detected", FindingKind::Barrier),
];

#[derive(Default)]
pub(crate) struct LogRecord {
    finding: Finding,
    /// How many host backtraces have begun. A use after a free has one for each of the two.
    backtraces: usize,
    /// The heading of the second backtrace, and the functions in it.
    second_heading: String,
    second_stack: Vec<Frame>,
}

impl LogRecord {
    pub(crate) fn new(heading: &str) -> Self {
        let heading = without_severity(heading);
        let kind = match HEADINGS.iter().find(|(start, _)| heading.starts_with(start)) {
            Some((_, kind)) => *kind,
            None if heading.contains(" hazard detected at ") => FindingKind::Race,
            None => FindingKind::Other,
        };
        let mut record =
            Self { finding: Finding { kind, count: 1, ..Finding::default() }, ..Self::default() };
        record.read_heading(heading);
        record
    }

    /// The message names the mistake, so it leaves out the addresses and sizes of one error.
    fn read_heading(&mut self, heading: &str) {
        let finding = &mut self.finding;
        let message = match finding.kind {
            FindingKind::Race => "race on shared memory",
            FindingKind::Leak => "leak of device memory",
            FindingKind::UnusedMemory => "allocation with unused memory",
            FindingKind::ApiError => heading,
            _ => [" at ", " on allocation", " called by "].into_iter().fold(heading, before),
        };
        finding.message = printable(message.trim_end_matches('.'));
        finding.api = after(heading, "API call to ").map(api_name);
        finding.block = after(heading, " in block ").and_then(parse_coordinates);
        finding.allocation = allocation(heading);
        if let Some(access) = heading.strip_prefix("Race reported between ") {
            self.read_access(access);
        } else if message != heading {
            self.read_detail(heading);
        }
    }

    pub(crate) fn read_line(&mut self, line: &str) {
        let device_frame = line.strip_prefix("at ").or(line.strip_prefix("Device Frame:"));
        let is_race = self.finding.kind == FindingKind::Race;
        if let Some(frame) = line.strip_prefix("Host Frame:") {
            self.read_host_frame(frame);
        } else if let Some(binary) = line.strip_prefix("in ") {
            // Older releases give a host frame's binary a line of its own.
            self.read_binary(binary);
        } else if let Some(frame) = device_frame {
            self.add_device_frame(Frame::parse(frame));
        } else if let Some(thread) = line.strip_prefix("by thread ") {
            self.finding.thread = parse_coordinates(thread);
            self.finding.block = after(thread, " in block ").and_then(parse_coordinates);
        } else if line.starts_with("Saved host backtrace") {
            self.backtraces += 1;
            if self.backtraces == 2 {
                self.second_heading = printable(after(line, " entry point ").unwrap_or(line));
            }
        } else if is_race && line.contains(" at ") {
            self.read_access(line.strip_prefix("and ").unwrap_or(line));
        } else if !line.is_empty() {
            self.read_cause(line);
            self.read_detail(line);
        }
    }

    /// `None` if neither the heading nor the layout is a known one.
    pub(crate) fn finish(self) -> Option<Finding> {
        let mut finding = self.finding;
        if !self.second_stack.is_empty() {
            let frames = join(&self.second_stack, ", from ");
            finding.details.push(printable(&format!("{}: {frames}", self.second_heading)));
        }
        let located = || finding.stack().iter().filter(|frame| frame.location.is_some());
        let user_frame = located()
            .find(|frame| !frame.is_intrinsic() && !frame.is_in_toolkit_header())
            .or_else(|| located().next());
        finding.location = user_frame.and_then(|frame| frame.location.clone());
        let outermost = finding.device_stack.last().map(|frame| frame.function.clone());
        finding.kernel = outermost.filter(|name| !name.is_empty());
        (finding.kind != FindingKind::Other || !finding.device_stack.is_empty()).then_some(finding)
    }

    /// If the stack is full, its last frame is replaced: the outermost one names the kernel.
    fn add_device_frame(&mut self, frame: Frame) {
        self.finding.device_stack.truncate(MAX_ITEMS - 1);
        self.finding.device_stack.push(frame);
    }

    /// `function in path:line [0x1f0] in binary`, where any part can be missing.
    fn read_host_frame(&mut self, text: &str) {
        let (place, rest) = text.rsplit_once(" [0x").unwrap_or((text, ""));
        if let Some(binary) = after(rest, "] in ") {
            self.read_binary(binary);
        }
        let stack = match self.backtraces {
            0 | 1 => &mut self.finding.host_stack,
            2 => &mut self.second_stack,
            _ => return,
        };
        if stack.len() < MAX_ITEMS {
            let frame = Frame::parse_host(place);
            let is_wrapper = stack.last().is_some_and(|callee| frame.is_wrapper_of(callee));
            if !frame.function.is_empty() && !frame.is_rust_dependency() && !is_wrapper {
                stack.push(frame);
            }
        }
    }

    fn read_binary(&mut self, path: &str) {
        if self.finding.libraries.len() < MAX_LIBRARIES {
            self.finding.libraries.insert(printable(path.rsplit('/').next().unwrap_or(path)));
        }
    }

    /// `Write access at PLACE`, or `Write Thread (1,0,0) at PLACE`.
    fn read_access(&mut self, text: &str) {
        let Some((who, place)) = text.split_once(" at ") else { return self.read_detail(text) };
        let frame = Frame::parse(place);
        let access = format!("{} in {frame}", printable(before(who, " ")).to_lowercase());
        let thread = after(who, "Thread ").and_then(parse_coordinates);
        let leads = match self.finding.accesses.first() {
            None => true,
            // Only a hazard names threads. It lists its two sides in the order that they ran, so
            // they are sorted to make both orders one finding.
            Some(first) => thread.is_some() && access_order(&access) < access_order(first),
        };
        if leads {
            self.finding.thread = thread;
            self.finding.device_stack = vec![frame];
            self.finding.accesses.insert(0, access);
            self.finding.accesses.truncate(MAX_ITEMS);
        } else if self.finding.accesses.len() < MAX_ITEMS
            && !self.finding.accesses.contains(&access)
        {
            self.finding.accesses.push(access);
        }
    }

    /// Reads the parts of a line that tell apart two mistakes with the same heading.
    fn read_cause(&mut self, line: &str) {
        let finding = &mut self.finding;
        if let Some(call) = after(line, " on access by ") {
            finding.api = Some(api_name(call));
            if line.starts_with("Uninitialized ") {
                finding.kind = FindingKind::Uninitialized;
            }
        } else if let Some(cause) = after(line, " is ")
            && ADDRESS_LINES.iter().any(|start| line.starts_with(start))
        {
            finding.message = printable(&format!("{}: {cause}", finding.message));
        } else if finding.allocation.is_none() {
            finding.allocation = allocation(line);
        }
    }

    fn read_detail(&mut self, line: &str) {
        let details = &mut self.finding.details;
        if let Some(sentence) = details.last_mut().filter(|_| line.starts_with("and ")) {
            *sentence = printable(&format!("{sentence} {line}"));
        } else if details.len() < MAX_ITEMS {
            details.push(printable(line));
        }
    }
}

/// A warning counts as much as an error: racecheck calls a race within one warp a warning.
pub(crate) fn without_severity(heading: &str) -> &str {
    let severities = ["Error: ", "ERROR: ", "Warning: ", "WARNING: "];
    severities.iter().find_map(|severity| heading.strip_prefix(severity)).unwrap_or(heading)
}

/// Writes come first, as in racecheck's analysis, so both layouts name the same kernel.
fn access_order(access: &str) -> (bool, &str) {
    (!access.starts_with("write "), access)
}

fn api_name(text: &str) -> String {
    printable(before(text, " ").trim_end_matches('.'))
}

/// `Leaked 64 bytes at 0x10`, or an allocation with `0x10` and `of size 64` in either order.
fn allocation(text: &str) -> Option<Allocation> {
    let leak = text.strip_prefix("Leaked ");
    let described = leak.or_else(|| after(text, "allocation"))?;
    let (size, _) = leading_number(leak.or_else(|| after(described, " of size "))?)?;
    let address = format!("0x{}", before(after(described, " 0x")?, " "));
    Some(Allocation { address: printable(&address), size })
}
