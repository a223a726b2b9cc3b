//! Wraps the calls that build, instantiate, update and launch graphs.

use std::{
    collections::BTreeMap,
    ffi::{c_int, c_uint},
    mem::ManuallyDrop,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{
    driver::{DriverCode, Handle, SUCCESS, wrap},
    handles::{self, Function},
    journal,
    launching::{self, Stream},
    nodes::{CHILD_GRAPH, Content, KERNEL, KernelParameters, Node, Work},
    record::Record,
};

/// The start of a `CUgraphNodeParams`.
#[repr(C)]
pub(crate) struct NodeParameters {
    kind: c_int,
    reserved: [c_int; 3],
    of_kind: ParametersOfKind,
}

#[repr(C)]
union ParametersOfKind {
    kernel: ManuallyDrop<KernelParameters>,
    child_graph: Handle,
}

/// The ways in which a call gives a node's parameters.
#[derive(Clone, Copy)]
enum Given {
    /// The first form of a kernel's parameters, which starts with its function.
    Function(*const Handle),
    Kernel(*const KernelParameters),
    Any(*const NodeParameters),
}

impl Given {
    /// # Safety
    ///
    /// The pointer must be null, or one that the driver has just been given.
    unsafe fn kernel(self) -> Option<Arc<Function>> {
        // SAFETY: the caller's promise. The union is read as the kind that it is marked with.
        unsafe {
            Some(match self {
                Self::Function(function) => handles::describe(*function.as_ref()?),
                Self::Kernel(parameters) => parameters.as_ref()?.describe(),
                Self::Any(any) => {
                    any.as_ref().filter(|it| it.kind == KERNEL)?.of_kind.kernel.describe()
                }
            })
        }
    }
}

struct Executable {
    content: Content,
    /// Worked out at the first launch after a change.
    work: Option<Arc<Work>>,
}

fn executables() -> MutexGuard<'static, BTreeMap<usize, Executable>> {
    static EXECUTABLES: Mutex<BTreeMap<usize, Executable>> = Mutex::new(BTreeMap::new());
    EXECUTABLES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn change(executable: Handle, edit: impl FnOnce(&mut Content)) {
    if let Some(executable) = executables().get_mut(&(executable as usize)) {
        edit(&mut executable.content);
        executable.work = None;
    }
}

fn change_node(executable: Handle, node: Handle, edit: impl FnOnce(&mut Node)) {
    change(executable, |content| match content.find(node) {
        Some(node) => edit(node),
        None => *content = Content::Unseen,
    });
}

fn executable_work(executable: Handle) -> Arc<Work> {
    match executables().get_mut(&(executable as usize)) {
        Some(Executable { content, work }) => {
            Arc::clone(work.get_or_insert_with(|| Arc::new(Work::from_content(content))))
        }
        None => Arc::new(Work::from_content(&Content::Unseen)),
    }
}

/// The driver checks a kernel's launch when it is given the node.
///
/// # Safety
///
/// `code` must be what the driver answered when it was given these parameters.
unsafe fn after_giving(code: DriverCode, given: Given) -> DriverCode {
    // SAFETY: the caller's promise.
    if let Some(function) = (code != SUCCESS).then(|| unsafe { given.kernel() }).flatten() {
        journal::refused(&function.kernel, code);
    }
    code
}

/// # Safety
///
/// `code` must be what the driver answered when it was asked to make `executable` from `graph`.
unsafe fn after_instantiation(
    code: DriverCode,
    executable: *mut Handle,
    graph: Handle,
) -> DriverCode {
    // SAFETY: the driver has looked at the graph, and after a success has written the handle.
    unsafe {
        if code == SUCCESS {
            let mut content = Content::read_graph(graph);
            content.knock_out(*executable);
            executables().insert(*executable as usize, Executable { content, work: None });
        } else if journal::may_ask_driver() {
            for function in Work::from_content(&Content::read_graph(graph)).functions {
                journal::refused(&function.kernel, code);
            }
        }
    }
    code
}

/// # Safety
///
/// `code` must be what the driver answered when it was asked to put `graph` into `executable`, as a
/// whole or at `node`.
unsafe fn after_update(
    code: DriverCode,
    executable: Handle,
    node: Option<Handle>,
    graph: Handle,
) -> DriverCode {
    if code == SUCCESS {
        // SAFETY: the driver has just accepted the graph.
        let new = unsafe { Content::read_graph(graph) };
        match node {
            Some(node) => change_node(executable, node, |node| node.content.update(new)),
            None => change(executable, |content| content.update(new)),
        }
    }
    code
}

/// # Safety
///
/// `code` must be what the driver answered when it was given these parameters for that node.
unsafe fn after_setting(
    code: DriverCode,
    executable: Handle,
    node: Handle,
    given: Given,
) -> DriverCode {
    // SAFETY: the caller's promise. The driver takes only a node that is still in its graph.
    unsafe {
        if let Some(function) = (code == SUCCESS).then(|| given.kernel()).flatten() {
            change_node(executable, node, |node| {
                node.content = Content::Kernel(function);
                node.knock_out(executable);
            });
        }
        after_giving(code, given)
    }
}

/// # Safety
///
/// The handles must be those of the launch that `forward` makes.
unsafe fn launch(
    executable: Handle,
    stream: Stream,
    forward: impl FnOnce() -> DriverCode,
) -> DriverCode {
    let work = executable_work(executable);
    if work.must_be_dropped() {
        journal::dropped();
        return SUCCESS;
    }
    let code = forward();
    // SAFETY: the code is the driver's answer for this stream.
    if unsafe { launching::after_launch(code, &work.functions, stream) } {
        if work.has_knocked_out {
            journal::dropped();
        }
        if work.has_knocked_out_another {
            journal::write(&Record::DroppedAnother);
        }
        if work.has_unseen {
            journal::write(&Record::UnseenNode);
        }
    }
    code
}

wrap!(fn cuGraphLaunch(executable: Handle, stream: Handle) |forward| {
    // SAFETY: the handles are those of this launch.
    unsafe { launch(executable, Stream::Legacy(stream), forward) }
});

wrap!(fn cuGraphLaunch_ptsz(executable: Handle, stream: Handle) |forward| {
    // SAFETY: the handles are those of this launch.
    unsafe { launch(executable, Stream::PerThread(stream), forward) }
});

wrap!(fn cuGraphInstantiate, cuGraphInstantiate_v2(
    executable: *mut Handle, graph: Handle, failed_node: Handle, log: Handle, log_size: usize,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_instantiation(forward(), executable, graph) }
});

wrap!(fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_instantiation(forward(), executable, graph) }
});

wrap!(fn cuGraphInstantiateWithParams, cuGraphInstantiateWithParams_ptsz(
    executable: *mut Handle, graph: Handle, parameters: Handle,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_instantiation(forward(), executable, graph) }
});

wrap!(fn cuGraphExecDestroy(executable: Handle) |forward| {
    executables().remove(&(executable as usize));
    forward()
});

wrap!(fn cuGraphExecUpdate(
    executable: Handle, graph: Handle, failed_node: Handle, result: Handle,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_update(forward(), executable, None, graph) }
});

wrap!(fn cuGraphExecUpdate_v2(executable: Handle, graph: Handle, result: Handle) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_update(forward(), executable, None, graph) }
});

wrap!(fn cuGraphExecChildGraphNodeSetParams(
    executable: Handle, node: Handle, graph: Handle,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_update(forward(), executable, Some(node), graph) }
});

wrap!(fn cuGraphExecKernelNodeSetParams(
    executable: Handle, node: Handle, parameters: *const Handle,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_setting(forward(), executable, node, Given::Function(parameters)) }
});

wrap!(fn cuGraphExecKernelNodeSetParams_v2(
    executable: Handle, node: Handle, parameters: *const KernelParameters,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_setting(forward(), executable, node, Given::Kernel(parameters)) }
});

wrap!(fn cuGraphExecNodeSetParams, cuGraphExecNodeSetParams_v2(
    executable: Handle, node: Handle, parameters: *const NodeParameters,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments, and the union is read as the
    // kind that it is marked with.
    unsafe {
        match parameters.as_ref().filter(|it| it.kind == CHILD_GRAPH) {
            Some(it) => after_update(forward(), executable, Some(node), it.of_kind.child_graph),
            None => after_setting(forward(), executable, node, Given::Any(parameters)),
        }
    }
});

wrap!(fn cuGraphNodeSetEnabled(executable: Handle, node: Handle, is_enabled: c_uint) |forward| {
    let code = forward();
    if code == SUCCESS {
        change_node(executable, node, |node| {
            (node.is_enabled, node.is_knocked_out) = (is_enabled != 0, false);
            // SAFETY: the driver has just accepted both handles.
            unsafe { node.knock_out(executable) };
        });
    }
    code
});

wrap!(fn cuGraphAddKernelNode(
    node: Handle, graph: Handle, after: Handle, count: usize, parameters: *const Handle,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_giving(forward(), Given::Function(parameters)) }
});

wrap!(fn cuGraphAddKernelNode_v2(
    node: Handle, graph: Handle, after: Handle, count: usize, parameters: *const KernelParameters,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_giving(forward(), Given::Kernel(parameters)) }
});

wrap!(fn cuGraphAddNode(
    node: Handle, graph: Handle, after: Handle, count: usize, parameters: *const NodeParameters,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_giving(forward(), Given::Any(parameters)) }
});

wrap!(fn cuGraphAddNode_v2, cuGraphAddNode_v3(
    node: Handle, graph: Handle, after: Handle, edges: Handle, count: usize,
    parameters: *const NodeParameters,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_giving(forward(), Given::Any(parameters)) }
});

wrap!(fn cuGraphKernelNodeSetParams(node: Handle, parameters: *const Handle) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_giving(forward(), Given::Function(parameters)) }
});

wrap!(fn cuGraphKernelNodeSetParams_v2(node: Handle, parameters: *const KernelParameters) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_giving(forward(), Given::Kernel(parameters)) }
});

wrap!(fn cuGraphNodeSetParams, cuGraphNodeSetParams_v2(
    node: Handle, parameters: *const NodeParameters,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_giving(forward(), Given::Any(parameters)) }
});
