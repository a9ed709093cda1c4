"""A breadth-first search that reads only the adjacency lists of each frontier from a graph file.

Usage: graph_search.py [NODES]. It makes a random graph, and checks the answer on the CPU.
"""

import collections
import sys
import tempfile

import torch

import headrace

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EDGE_SIZE = 4
UNSEEN = -1


def search(edges: headrace.File, starts: torch.Tensor) -> tuple[torch.Tensor, int]:
    """Return each node's distance from node 0, and the bytes read. n's list is at starts[n]."""
    distances = torch.full((len(starts) - 1,), UNSEEN, device=DEVICE)
    frontier = torch.zeros(1, dtype=torch.int64, device=DEVICE)
    distance = nbytes = 0
    while len(frontier) > 0:
        distances[frontier] = distance
        first, counts = starts[frontier], starts[frontier + 1] - starts[frontier]
        neighbours = torch.empty(int(counts.sum()), dtype=torch.int32, device=DEVICE)
        # The offsets never leave the GPU.
        nbytes += edges.read_ranges(neighbours, first * EDGE_SIZE, counts * EDGE_SIZE).nbytes
        frontier = torch.unique(neighbours[distances[neighbours] == UNSEEN]).long()
        distance += 1
    return distances, nbytes


def search_on_cpu(edges: list[int], starts: list[int]) -> list[int]:
    distances = [0] + [UNSEEN] * (len(starts) - 2)
    queue = collections.deque([0])
    while queue:
        node = queue.popleft()
        for neighbour in edges[starts[node] : starts[node + 1]]:
            if distances[neighbour] == UNSEEN:
                distances[neighbour] = distances[node] + 1
                queue.append(neighbour)
    return distances


def main() -> None:
    nodes = int(sys.argv[1]) if len(sys.argv) > 1 else 500_000
    starts = torch.cat([torch.zeros(1, dtype=torch.int64), torch.randint(1, 4, (nodes,)).cumsum(0)])
    edges = torch.randint(nodes, (int(starts[-1]),), dtype=torch.int32)
    with tempfile.NamedTemporaryFile() as stored, headrace.open(stored.name, "r+") as file:
        file.write(edges, 0)
        with file.pin():
            distances, nbytes = search(file, starts.to(DEVICE))
    assert distances.tolist() == search_on_cpu(edges.tolist(), starts.tolist())
    reached, share = int((distances != UNSEEN).sum()), nbytes / edges.nbytes
    print(f"reached {reached} of {nodes} nodes on {DEVICE}, reading {share:.0%} of the file")


if __name__ == "__main__":
    main()
