"""The exceptions, one for each status of the C API that can reach Python."""


class Error(RuntimeError):
    """The base of the others, and any failure that they do not cover, such as a fault of the GPU."""


class BadInput(Error, ValueError):
    """An argument, a file or a placement is wrong. Nothing has changed."""


class NoFit(Error, MemoryError):
    """It needs more RAM or VRAM than it may have."""


class OutOfTurn(Error):
    """Such as a wait with no submit, or a call while another thread is in one."""


class Cancelled(Error):
    """An engine was closed with a batch in flight."""


class Forked(Error):
    """A child process used its parent's object, whose threads it lacks."""


def class_of(status: str) -> type[Error]:
    classes: dict[str, type[Error]] = {
        "MOE_BAD_INPUT": BadInput,
        "MOE_NO_FIT": NoFit,
        "MOE_OUT_OF_TURN": OutOfTurn,
        "MOE_CANCELLED": Cancelled,
        "MOE_FORKED": Forked,
    }
    return classes.get(status, Error)
