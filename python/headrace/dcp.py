"""Storage for torch.distributed.checkpoint: each rank moves only its own shards.

A folder holds a safetensors file for each rank, and a manifest that says where every shard is.
Replacing the manifest is the only commit, so the folder always holds one whole checkpoint.
The reader also takes the checkpoints of PyTorch's own writer.
"""

from headrace._dcp.reader import StorageReader
from headrace._dcp.writer import StorageWriter

__all__ = ["StorageReader", "StorageWriter"]
