// Builds, describes, updates and launches graphs. Dependencies are not read.

#include "graph.h"

#include "../environment.h"

namespace doubles {
namespace {

// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNodeParameters {
    const void* function;
    Shape shape;
    void **arguments, **extra;
    const void *kernel, *context;
};

struct GraphExec : Resource {
    Nodes nodes;
};

template <class Predicate>
Node* search(Nodes& nodes, Predicate accepts) {
    for (Node& node : nodes) {
        if (accepts(node)) return &node;
        if (Node* found = search(node.children, accepts)) return found;
    }
    return nullptr;
}

template <class Predicate>
Node* search_graphs(Context& context, Predicate accepts) {
    Node* found = nullptr;
    context.find_if<Graph>([&](Graph& graph) { return found = search(graph.nodes, accepts); });
    return found;
}

Node* find_node(Context& context, const void* handle) {
    return search_graphs(context, [&](const Node& node) { return &node == handle; });
}

template <class Body>
Result with_graph(const void* handle, Body body) {
    return with_context([&](Context& context) {
        Nodes* nodes = find_graph(context, handle);
        return nodes ? body(context, *nodes) : invalid_value;
    });
}

template <class Body>
Result with_node(const void* handle, Body body) {
    return with_context([&](Context& context) {
        Node* node = find_node(context, handle);
        return node ? body(*node) : invalid_value;
    });
}

// The node that was made from `handle`, which must still be in its own graph.
template <class Body>
Result with_exec_node(const void* exec_handle, const void* handle, Body body) {
    return with_resource<GraphExec>(exec_handle, [&](Context& context, GraphExec& exec) {
        if (!find_node(context, handle)) return invalid_value;
        for (Node& node : exec.nodes) {
            if (node.origin == handle) return body(context, node);
        }
        return invalid_value;
    });
}

Result set_kernel(Context& context, Node& node, const void* parameters) {
    if (!parameters || node.type != NodeType::kernel) return invalid_value;
    const auto& given = *static_cast<const KernelNodeParameters*>(parameters);
    const void* function = given.function ? given.function : given.kernel;
    Result status =
        prepare_launch(context, function, given.shape, given.arguments, given.extra, node.step);
    if (status != success) return status;
    node.function = function;
    node.shape = given.shape;
    return success;
}

bool has_same_topology(const Nodes& ours, const Nodes& theirs) {
    if (ours.size() != theirs.size()) return false;
    auto other = theirs.begin();
    for (const Node& node : ours) {
        if (node.type != other->type) return false;
        if (!has_same_topology(node.children, other++->children)) return false;
    }
    return true;
}

// Each node keeps its origin, and stays enabled or disabled.
Result update(Nodes& ours, const Nodes& theirs) {
    if (!has_same_topology(ours, theirs)) return graph_exec_update_failure;
    auto other = theirs.begin();
    for (Node& node : ours) {
        node.step = other->step;
        update(node.children, other++->children);
    }
    return success;
}

void submit_all(Queue& queue, const Nodes& nodes) {
    for (const Node& node : nodes) {
        if (node.step && node.is_enabled) queue.submit(node.step);
        submit_all(queue, node.children);
    }
}

}  // namespace

Nodes* find_graph(Context& context, const void* handle) {
    auto is_it = [&](const Graph& graph) { return &graph.nodes == handle; };
    if (Graph* graph = context.find_if<Graph>(is_it)) return &graph->nodes;
    Node* parent = search_graphs(context, [&](Node& node) { return &node.children == handle; });
    return parent ? &parent->children : nullptr;
}

extern "C" {

Result cuGraphCreate(void** out, unsigned) {
    return with_context([&](Context& context) {
        return answer(out, &context.adopt(new Graph)->nodes);
    });
}

Result cuGraphDestroy(void* handle) {
    return with_context([&](Context& context) {
        Graph* graph = context.find_if<Graph>([&](Graph& each) { return &each.nodes == handle; });
        if (!graph) return invalid_value;
        context.destroy(graph);
        return success;
    });
}

Result cuGraphAddKernelNode_v2(void** out, void* graph, void*, std::size_t, const void* given) {
    return with_graph(graph, [&](Context& context, Nodes& nodes) {
        Node node{NodeType::kernel};
        Result status = set_kernel(context, node, given);
        return status == success ? answer(out, &nodes.emplace_back(node)) : status;
    });
}

Result cuGraphAddChildGraphNode(void** out, void* graph, void*, std::size_t, void* child) {
    return with_graph(graph, [&](Context& context, Nodes& nodes) {
        Nodes* children = find_graph(context, child);
        if (!children) return invalid_value;
        Node node{.type = NodeType::graph, .children = *children};
        return answer(out, &nodes.emplace_back(node));
    });
}

// A CUgraphNodeParams starts with the node's type.
Result cuGraphAddNode_v2(void** out, void* graph, void*, void*, std::size_t, const NodeType* type) {
    return with_graph(graph, [&](Context&, Nodes& nodes) {
        if (!type) return invalid_value;
        if (*type == NodeType::conditional) return answer(out, &nodes.emplace_back(Node{*type}));
        complain("cuGraphAddNode", "only conditional nodes are modelled");
        return not_supported;
    });
}

Result cuGraphGetNodes(void* graph, void** out, std::size_t* count) {
    return with_graph(graph, [&](Context&, Nodes& nodes) {
        if (!out) return answer(count, nodes.size());
        if (!count || *count == 0) return invalid_value;
        std::size_t given = 0;
        for (Node& node : nodes) {
            if (given < *count) out[given++] = &node;
        }
        return answer(count, given);
    });
}

Result cuGraphNodeGetType(void* handle, NodeType* out) {
    return with_node(handle, [&](Node& node) { return answer(out, node.type); });
}

Result cuGraphKernelNodeGetParams_v2(void* handle, void* out) {
    return with_node(handle, [&](Node& node) {
        if (node.type != NodeType::kernel) return invalid_value;
        KernelNodeParameters parameters{node.function, node.shape, {}, {}, {}, {}};
        return answer(static_cast<KernelNodeParameters*>(out), parameters);
    });
}

Result cuGraphChildGraphNodeGetGraph(void* handle, void** out) {
    return with_node(handle, [&](Node& node) {
        return node.type == NodeType::graph ? answer(out, &node.children) : invalid_value;
    });
}

Result cuGraphInstantiateWithFlags(void** out, void* graph, unsigned long long) {
    return with_graph(graph, [&](Context& context, Nodes& nodes) {
        if (!out) return invalid_value;
        GraphExec* exec = context.adopt(new GraphExec);
        for (const Node& node : nodes) exec->nodes.emplace_back(node).origin = &node;
        return answer(out, exec);
    });
}

Result cuGraphExecUpdate_v2(void* handle, void* graph, void*) {
    return with_resource<GraphExec>(handle, [&](Context& context, GraphExec& exec) {
        Nodes* nodes = find_graph(context, graph);
        return nodes ? update(exec.nodes, *nodes) : invalid_value;
    });
}

Result cuGraphExecKernelNodeSetParams_v2(void* exec, void* handle, const void* given) {
    return with_exec_node(exec, handle, [&](Context& context, Node& node) {
        return set_kernel(context, node, given);
    });
}

Result cuGraphExecChildGraphNodeSetParams(void* exec, void* handle, void* child) {
    return with_exec_node(exec, handle, [&](Context& context, Node& node) {
        Nodes* nodes = find_graph(context, child);
        return nodes && node.type == NodeType::graph ? update(node.children, *nodes) : invalid_value;
    });
}

Result cuGraphNodeSetEnabled(void* exec, void* handle, unsigned is_enabled) {
    return with_exec_node(exec, handle, [&](Context&, Node& node) {
        return node.step ? answer(&node.is_enabled, is_enabled != 0) : invalid_value;
    });
}

Result cuGraphLaunch(void* handle, void* stream) {
    return with_queue(stream, [&](Context& context, Queue& queue) {
        GraphExec* exec = context.find<GraphExec>(handle);
        if (!exec) return invalid_handle;
        submit_all(queue, exec->nodes);
        return success;
    });
}

Result cuGraphLaunch_ptsz(void* exec, void* stream) {
    return cuGraphLaunch(exec, or_per_thread(stream));
}

Result cuGraphExecDestroy(void* exec) { return destroy_resource<GraphExec>(exec); }

}  // extern "C"

}  // namespace doubles
