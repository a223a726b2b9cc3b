// Graphs, and the stream capture that makes them.
#pragma once

#include <list>

#include "context.h"
#include "launch.h"

namespace doubles {

// CUgraphNodeType, as far as the double uses it.
enum class NodeType { kernel = 0, memcpy = 1, memset = 2, graph = 4, conditional = 13 };

// The address of a list of nodes is the CUgraph, and that of a node is the CUgraphNode.
struct Node {
    NodeType type;
    Step step{};
    const void* function = nullptr;
    Shape shape{};
    std::list<Node> children{};
    // In an executable graph: the node that it was made from.
    const Node* origin = nullptr;
    bool is_enabled = true;
};

using Nodes = std::list<Node>;

struct Graph : Resource {
    Nodes nodes;
};

// Null if the context has no such graph, on its own or inside another.
Nodes* find_graph(Context& context, const void* handle);

// Adds the node to the stream's capture, or else gives its step to the stream's queue.
Result submit_or_capture(Context& context, const void* stream, const Node& node);

// Success if the stream can take a node now.
Result stream_status(Context& context, const void* stream);

}  // namespace doubles
