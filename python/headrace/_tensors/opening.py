"""Gives the first tensors of a remote checkpoint while its other shards are being opened."""

from headrace._tensors.checkpoint import Checkpoint
from headrace._threads import start_thread


class Opening:
    """A checkpoint that is open, or an outline whose shards soon will be. Thread-safe.

    They are all opened at once, not on demand, since only an open shard shows if it is overwritten.
    """

    def __init__(self, outline: Checkpoint) -> None:
        self.outline = self._latest = outline
        """It has all the names."""
        self._whole: Checkpoint | Exception | None = None
        if outline.is_outline:
            try:
                self._thread = start_thread(self._open_all)
            except RuntimeError:  # as when Python has begun to exit
                self._whole = outline.open_shards()
        else:
            self._whole = outline

    def _open_all(self) -> None:
        try:
            self._whole = self.outline.open_shards()
        except Exception as error:
            self._whole = error

    def whole(self) -> Checkpoint:
        """Waits for it, and raises what opening it did."""
        if self._whole is None:
            self._thread.join()
        if self._whole is None:  # a forked child lacks the thread
            self._whole = self.outline.open_shards()
        if isinstance(self._whole, Exception):
            raise self._whole
        return self._whole

    def early_shard(self, name: str) -> Checkpoint | None:
        """The shard with that tensor, or None once the others need not be waited for."""
        if self._whole is not None or not self._thread.is_alive():
            return None
        shard = self._latest
        if shard.is_outline or name not in shard.indices:
            shard = self._latest = self.outline.open_shards(self.outline.index_of(name))
        return shard
