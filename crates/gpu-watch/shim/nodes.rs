//! What an executable graph holds. The driver cannot be asked that, so it is read from the graph
//! at instantiation, and kept up to date.

use std::{
    ffi::{c_int, c_uint},
    ptr,
    sync::Arc,
};

use crate::{
    driver::{Handle, NOT_FOUND, SUCCESS, call_driver},
    handles::{self, Function},
    journal,
};

/// Values of `CUgraphNodeType`.
pub(crate) const KERNEL: c_int = 0;
pub(crate) const CHILD_GRAPH: c_int = 4;
const CONDITIONAL: c_int = 13;

/// A `CUDA_KERNEL_NODE_PARAMS_v2`. The first form ends before `kernel`.
#[repr(C)]
#[derive(Default)]
pub(crate) struct KernelParameters {
    function: Handle,
    dimensions_and_shared_bytes: [c_uint; 7],
    arguments_and_extra: [Handle; 2],
    kernel: Handle,
    context: Handle,
}

impl KernelParameters {
    /// # Safety
    ///
    /// Its handles must be those that the driver was given for a node, or gave for one.
    pub(crate) unsafe fn describe(&self) -> Arc<Function> {
        // The driver reads `kernel` only if `function` is null.
        let handle = if self.function.is_null() { self.kernel } else { self.function };
        // SAFETY: the caller's promise.
        unsafe { handles::describe(handle) }
    }
}

pub(crate) enum Content {
    Kernel(Arc<Function>),
    Graph(Vec<Node>),
    /// It may run kernels, as the body of a conditional node does if the GPU so decides.
    Unseen,
    /// A copy, or something else that is no kernel.
    Other,
}

impl Content {
    /// None of these questions is one that the driver refuses, so the sanitizer reports none.
    ///
    /// # Safety
    ///
    /// The driver must have just accepted `graph`.
    pub(crate) unsafe fn read_graph(graph: Handle) -> Self {
        // SAFETY: the signature is that of cuda.h, and the list is null or has room for `count`.
        let list = |nodes: *mut Handle, mut count: usize| unsafe {
            let code = call_driver!(
                cuGraphGetNodes(graph => Handle, nodes => *mut Handle, &mut count => *mut usize)
            );
            (code == SUCCESS).then_some(count)
        };
        let Some(count) = list(ptr::null_mut(), 0) else { return Self::Unseen };
        let mut nodes = vec![ptr::null_mut(); count];
        if count > 0 && list(nodes.as_mut_ptr(), count) != Some(count) {
            return Self::Unseen;
        }
        let read = |handle: Handle| Node {
            handle: handle as usize,
            // SAFETY: the driver has just listed the node.
            content: unsafe { Self::read_node(handle) }.unwrap_or(Self::Unseen),
            is_enabled: true,
            is_knocked_out: false,
        };
        Self::Graph(nodes.into_iter().map(read).collect())
    }

    /// # Safety
    ///
    /// `node` must be live.
    unsafe fn read_node(node: Handle) -> Option<Self> {
        let (mut kind, mut child) = (0, ptr::null_mut());
        let mut parameters = KernelParameters::default();
        // SAFETY: the signatures are those of cuda.h, and each call suits the node's type.
        unsafe {
            if call_driver!(cuGraphNodeGetType(node => Handle, &mut kind => *mut c_int)) != SUCCESS
            {
                return None;
            }
            match kind {
                KERNEL => {
                    let out = &raw mut parameters;
                    let code = call_driver!(
                        cuGraphKernelNodeGetParams_v2(node => Handle, out => *mut KernelParameters)
                    );
                    if code == NOT_FOUND {
                        call_driver!(
                            cuGraphKernelNodeGetParams(node => Handle, out => *mut KernelParameters)
                        );
                    }
                    // The driver may give both, and the program has named only the kernel.
                    let named = handles::known(parameters.kernel).filter(|it| it.is_named());
                    Some(Self::Kernel(named.unwrap_or_else(|| parameters.describe())))
                }
                CHILD_GRAPH => {
                    let code = call_driver!(
                        cuGraphChildGraphNodeGetGraph(node => Handle, &mut child => *mut Handle)
                    );
                    (code == SUCCESS).then(|| Self::read_graph(child))
                }
                CONDITIONAL => None,
                _ => Some(Self::Other),
            }
        }
    }

    /// An update has the same topology, and the driver pairs its nodes with the graph's. The
    /// program goes on naming them by the first handles, and what was disabled stays so.
    pub(crate) fn update(&mut self, new: Self) {
        match (self, new) {
            (Self::Graph(nodes), Self::Graph(new)) if nodes.len() == new.len() => {
                for (node, new) in nodes.iter_mut().zip(new) {
                    node.content.update(new.content);
                }
            }
            (this, new) => *this = new,
        }
    }

    pub(crate) fn find(&mut self, handle: Handle) -> Option<&mut Node> {
        let Self::Graph(nodes) = self else { return None };
        nodes.iter_mut().find_map(|node| match node.handle == handle as usize {
            true => Some(node),
            false => node.content.find(handle),
        })
    }

    /// # Safety
    ///
    /// `executable` must have just been made from the graph that this was read from.
    pub(crate) unsafe fn knock_out(&mut self, executable: Handle) {
        if let Self::Graph(nodes) = self {
            // SAFETY: the graph is still there, and so are its nodes.
            nodes.iter_mut().for_each(|node| unsafe { node.knock_out(executable) });
        }
    }
}

pub(crate) struct Node {
    handle: usize,
    pub(crate) content: Content,
    /// What the program has asked for.
    pub(crate) is_enabled: bool,
    /// Whether the shim has disabled it.
    pub(crate) is_knocked_out: bool,
}

impl Node {
    /// Disables the node if its kernel is to be dropped, so that the rest of the graph still runs.
    ///
    /// # Safety
    ///
    /// The node must still be in the graph that `executable` was made from.
    pub(crate) unsafe fn knock_out(&mut self, executable: Handle) {
        let Content::Kernel(function) = &self.content else {
            // SAFETY: a child graph lasts as long as its node.
            return unsafe { self.content.knock_out(executable) };
        };
        let is_dropped = function.is_dropped();
        if is_dropped == self.is_knocked_out {
            return;
        }
        let (node, runs) = (self.handle as Handle, c_uint::from(self.is_enabled && !is_dropped));
        // SAFETY: the signature is that of cuda.h, and both handles are live.
        let code = unsafe {
            call_driver!(cuGraphNodeSetEnabled(executable => Handle, node => Handle, runs => c_uint))
        };
        if code == SUCCESS {
            self.is_knocked_out = is_dropped;
        }
    }
}

/// What a launch of a graph does.
#[derive(Default)]
pub(crate) struct Work {
    pub(crate) functions: Vec<Arc<Function>>,
    pub(crate) has_knocked_out: bool,
    /// An update has put a kernel that is to run in a node that the shim had disabled. The node
    /// cannot be enabled again, since its graph may be gone.
    pub(crate) has_knocked_out_another: bool,
    pub(crate) has_unseen: bool,
}

impl Work {
    pub(crate) fn from_content(content: &Content) -> Self {
        let mut work = Self::default();
        work.add(content);
        work.functions.sort_by_key(Arc::as_ptr);
        work.functions.dedup_by_key(|function| Arc::as_ptr(function));
        work
    }

    fn add(&mut self, content: &Content) {
        match content {
            Content::Kernel(function) => self.functions.push(Arc::clone(function)),
            Content::Graph(nodes) => {
                for node in nodes.iter().filter(|node| node.is_enabled) {
                    match &node.content {
                        content if !node.is_knocked_out => self.add(content),
                        Content::Kernel(it) if it.is_dropped() => self.has_knocked_out = true,
                        _ => self.has_knocked_out_another = true,
                    }
                }
            }
            Content::Unseen => self.has_unseen = true,
            Content::Other => {}
        }
    }

    /// Whether it would run a kernel that is to be dropped, whose node could not be disabled.
    pub(crate) fn must_be_dropped(&self) -> bool {
        self.functions.iter().any(|function| function.is_dropped())
            || (self.has_unseen && journal::is_dropped(None))
    }
}
