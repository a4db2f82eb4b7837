//! Finding the edges of a graph that lie on cycles, in time and memory linear in its size.

use std::collections::{BTreeMap, VecDeque};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

pub struct Graph {
    graph: DiGraph<(), ()>,
    /// For each node, the number of its strongly connected component.
    components: Vec<u32>,
}

impl Graph {
    /// Nodes are numbered from 0.
    pub fn new(edges: &[(u32, u32)]) -> Self {
        let graph = DiGraph::from_edges(edges);
        let mut components = vec![0; graph.node_count()];
        // Unlike Tarjan's, this one does not recurse.
        for (nodes, number) in kosaraju_scc(&graph).into_iter().zip(0..) {
            nodes.into_iter().for_each(|node| components[node.index()] = number);
        }
        Self { graph, components }
    }

    pub fn is_on_cycle(&self, (from, to): (u32, u32)) -> bool {
        self.components[from as usize] == self.components[to as usize]
    }

    /// The nodes of a shortest cycle through an edge that [`Self::is_on_cycle`], from its start.
    pub fn cycle(&self, (from, to): (u32, u32)) -> Vec<u32> {
        let (mut came_from, mut waiting) = (BTreeMap::from([(to, from)]), VecDeque::from([to]));
        while let Some(node) = waiting.pop_front().filter(|node| *node != from) {
            for next in
                self.graph.neighbors(NodeIndex::new(node as usize)).map(|it| it.index() as u32)
            {
                if self.is_on_cycle((node, next)) && !came_from.contains_key(&next) {
                    came_from.insert(next, node);
                    waiting.push_back(next);
                }
            }
        }
        let back = |node: &u32| (*node != from).then(|| came_from[node]);
        let mut cycle: Vec<u32> = std::iter::successors(Some(came_from[&from]), back).collect();
        cycle.reverse();
        cycle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_into_a_cycle_is_not_on_it() {
        let graph = Graph::new(&[(0, 1), (1, 2), (2, 3), (3, 1), (2, 1), (4, 4)]);
        assert!(!graph.is_on_cycle((0, 1)));
        assert_eq!(graph.cycle((1, 2)), [1, 2]);
        assert_eq!(graph.cycle((2, 3)), [2, 3, 1]);
        assert_eq!(graph.cycle((4, 4)), [4]);
    }

    #[test]
    fn a_long_cycle_costs_no_stack() {
        let edges: Vec<(u32, u32)> =
            (0..200_000).map(|node| (node, (node + 1) % 200_000)).collect();
        assert_eq!(Graph::new(&edges).cycle((5, 6)).len(), 200_000);
    }
}
