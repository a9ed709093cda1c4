"""Fault functions for the faulty server, and ways to combine them."""

import itertools
import threading
import time


def change(**fields):
    """Sets those fields of the reply."""

    def fault(request, reply):
        for name, value in fields.items():
            setattr(reply, name, value)

    return fault


def refuse(status, body=b"", **headers):
    return lambda request, reply: reply.refuse(status, body, **headers)


def drop_headers(*names):
    def fault(request, reply):
        for name in names:
            reply.headers.pop(name, None)

    return fault


def ignore_range(server):
    def fault(request, reply):
        if reply.status == 206:
            reply.status, reply.body = 200, server.objects[request.path]
            reply.headers["Content-Length"] = str(len(reply.body))
            del reply.headers["Content-Range"]

    return fault


def replace(server, content):
    """Gives the object that was asked for a new version, which the next reply is of."""
    return lambda request, reply: server.objects.store(request.path, content)


def flip_a_bit(server):
    """The server gets a body that was damaged on the way."""

    def fault(request, reply):
        request.body = request.body[:-1] + bytes([request.body[-1] ^ 1])
        answer = server.store.answer(request)
        for name in ("status", "body", "headers", "effect"):
            setattr(reply, name, getattr(answer, name))

    return fault


def endless(start, piece, pause):
    """Sends `start`, and then `piece` for ever: one for each pause, or with no pause a flood."""

    def pieces():
        yield start
        while True:
            yield piece if pause else piece * ((64 << 10) // len(piece))
            time.sleep(pause)

    return lambda request, reply: setattr(reply, "raw", pieces())


def each(*faults):
    def fault(request, reply):
        for one in faults:
            one(request, reply)

    return fault


def when(condition, fault):
    """Only for the requests that meet the condition."""
    return lambda request, reply: condition(request) and fault(request, reply)


def first(count, fault):
    numbers = itertools.count()
    return when(lambda request: next(numbers) < count, fault)


def after(count, fault):
    numbers = itertools.count()
    return when(lambda request: next(numbers) >= count, fault)


# For longer than any test lasts.
silence = change(delay=3600)


class Gate:
    """Holds requests back until it is opened."""

    def __init__(self):
        self.reached = threading.Event()
        self.opened = threading.Event()

    def __call__(self, request, reply):
        self.reached.set()
        self.opened.wait(60)


class Crowd:
    """Holds each request for `seconds`, or until `enough` have been here at once."""

    def __init__(self, seconds, enough=None):
        self.seconds, self.enough = seconds, enough or float("inf")
        self.changed = threading.Condition()
        self.present = self.peak = 0

    def __call__(self, request, reply):
        with self.changed:
            self.present += 1
            self.peak = max(self.peak, self.present)
            self.changed.notify_all()
            self.changed.wait_for(lambda: self.peak >= self.enough, self.seconds)
            self.present -= 1


class Stopwatch:
    """Notes when each request arrives."""

    def __init__(self):
        self.times = []

    def __call__(self, request, reply):
        self.times.append(time.monotonic())

    def pauses(self):
        return [later - earlier for earlier, later in itertools.pairwise(self.times)]
