"""Reads ahead the parts of tensors that a model is likely to ask for next.

A model asks for the same parts of each layer. A part is given only to who asks for exactly that
part, so a wrong guess costs time and never changes a byte.
"""

import contextlib
import re
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from headrace._memory import locate_memory
from headrace._request import Request, abandon
from headrace._tensors.checkpoint import Checkpoint, Read
from headrace._tensors.dtypes import Shape
from headrace._tensors.strides import Part, whole

# Two batches exist at a time. Together they take at most 5% of a rank's share of the tensors.
_LARGEST_BATCH = 256 << 20
_BATCHES_IN_A_SHARE = 40
# Wrong guesses may cost those two batches, and one byte for every so many that were asked for.
_ASKED_PER_WASTED = 12
_ALIGNMENT = 256
_LAYER_NUMBER = re.compile(r"(?<![^.])\d+(?=\.)")

# A tensor, as its file and its index there.
Stored = tuple[Checkpoint, int]
# What a tensor has in common with its like in the other layers: a name, a dtype and a shape.
_Role = tuple[str, str, Shape]
# A tensor's place in the list, and a part of it.
_Key = tuple[int, Part]


def _role_of(checkpoint: Checkpoint, index: int) -> _Role:
    name = _LAYER_NUMBER.sub("", checkpoint.names[index], count=1)
    return name, checkpoint.dtypes[index], checkpoint.shapes[index]


class _Habits:
    """Learns what is asked of each role, and lists the parts that should follow."""

    def __init__(self, tensors: Sequence[Stored], expects_whole: bool, largest: int) -> None:
        self._tensors = tensors
        self._expects_whole = expects_whole
        self._largest = largest
        self._roles = [_role_of(*stored) for stored in tensors]
        self._wanted: dict[_Role, list[Part]] = {}
        self._passed_over: set[_Role] = set()
        self._asked: list[Part] = []
        self._guesses: OrderedDict[_Key, None] = OrderedDict()
        self._first_unguessed = 0
        self.place = -1
        """The furthest tensor that has been asked for."""

    def note(self, place: int, part: Part) -> None:
        if place > self.place:
            self._move_to(place)
        if place == self.place and part.nbytes <= self._largest:
            self._asked.append(part)
        self._guesses.pop((place, part), None)

    def _move_to(self, place: int) -> None:
        if self.place >= 0:
            self._wanted[self._roles[self.place]] = self._asked
        self._passed_over.update(self._roles[self.place + 1 : place])
        if self._roles[place] in self._passed_over:
            # Whole layers were left out, as by a stage of a pipeline, which says nothing of roles.
            self._passed_over.clear()
        self.place, self._asked = place, []
        self._first_unguessed = max(self._first_unguessed, place + 1)
        while self._guesses and next(iter(self._guesses))[0] < place:
            self._guesses.popitem(last=False)

    def peek(self) -> _Key | None:
        """The next guess, or None until more is known."""
        while not self._guesses and self._first_unguessed < len(self._tensors):
            place = self._first_unguessed
            parts = self._guess(place)
            if parts is None:
                break
            self._guesses.update(((place, part), None) for part in parts)
            self._first_unguessed += 1
        return next(iter(self._guesses), None)

    def pop(self) -> None:
        self._guesses.popitem(last=False)

    def _guess(self, place: int) -> list[Part] | None:
        role = self._roles[place]
        if role in self._passed_over:
            return []
        if role in self._wanted:
            return self._wanted[role]
        checkpoint, index = self._tensors[place]
        if self._expects_whole and checkpoint.sizes[index] <= self._largest:
            return [whole(checkpoint.shapes[index], checkpoint.sizes[index])]
        return None


@dataclass(slots=True)
class _Batch:
    block: torch.Tensor
    starts: dict[_Key, int]
    """Where in the block each part lies that has not been taken."""
    last_place: int
    request: Request


class Guesser:
    """Reads ahead to one device, for one of `ranks` that go through `tensors`. Thread-safe."""

    def __init__(self, tensors: Sequence[Stored], device: torch.device, ranks: int) -> None:
        share = sum(checkpoint.sizes[index] for checkpoint, index in tensors) // ranks
        self._tensors = tensors
        self._device = device
        self._batch_size = min(share // _BATCHES_IN_A_SHARE, _LARGEST_BATCH)
        self._habits = _Habits(tensors, ranks == 1, self._batch_size)
        self._batches: list[_Batch] = []
        # A guess counts as waste until it is taken.
        self._may_waste = 2 * self._batch_size
        self._lock = threading.Lock()

    def take(self, place: int, part: Part) -> torch.Tensor | None:
        """The part's bytes if they were read ahead. They hold a whole batch, so drop them soon."""
        key = place, part
        with self._lock:
            self._habits.note(place, part)
            self._may_waste += part.nbytes // _ASKED_PER_WASTED
            self._drop_spent()
            found = None
            for batch in self._batches:
                if (start := batch.starts.pop(key, None)) is not None:
                    # The error may be that of a part which nobody will ask for.
                    with contextlib.suppress(Exception):
                        batch.request.result()
                        self._may_waste += part.nbytes
                        found = batch.block[start : start + part.nbytes]
                    break
            # Two reads at once are slower than one after the other.
            if len(self._batches) < 2 and all(each.request.done() for each in self._batches):
                self._start_batch()
            return found

    def close(self) -> None:
        with self._lock:
            while self._batches:
                abandon(self._batches.pop().request)

    def _drop_spent(self) -> None:
        kept = []
        for batch in self._batches:
            if batch.starts and batch.last_place >= self._habits.place:
                kept.append(batch)
            else:
                abandon(batch.request)
        self._batches = kept

    def _choose(self) -> dict[_Key, int]:
        """The next guesses that lie in one file and fit, and where in a block they go."""
        room = min(self._batch_size, self._may_waste)
        starts: dict[_Key, int] = {}
        end, file = 0, None
        while key := self._habits.peek():
            place, part = key
            file = file or self._tensors[place][0]
            if end + part.nbytes > room or self._tensors[place][0] is not file:
                break
            self._habits.pop()
            starts[key] = end
            end += part.nbytes + -part.nbytes % _ALIGNMENT
        return starts

    def _start_batch(self) -> None:
        starts = self._choose()
        if not starts:
            return
        try:
            # Always the same size, so that PyTorch's cache has the last one's memory to give.
            block = torch.empty(self._batch_size, dtype=torch.uint8, device=self._device)
        except torch.OutOfMemoryError:
            # The parts are then read as they are asked for.
            self._batch_size = 0
            return
        _, address, _, stream = locate_memory(block, will_fill=True)
        reads: list[Read] = [
            (self._tensors[place][1], address + start, part.nbytes, stream, part.axes)
            for (place, part), start in starts.items()
        ]
        last_place = next(reversed(starts))[0]
        request = self._tensors[last_place][0].submit(reads, [block])
        self._batches.append(_Batch(block, starts, last_place, request))
        self._may_waste -= sum(part.nbytes for _, part in starts)
