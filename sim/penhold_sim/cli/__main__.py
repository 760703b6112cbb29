"""The command line as a process of its own."""

import atexit
import os
import sys

from penhold_sim.cli import main


def run() -> None:
    """After a success, taking the interpreter apart would only add a twentieth to a short command.
    Other exit handlers still run, as the first to be registered is the last."""
    succeeded = False
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115

    def leave() -> None:
        if succeeded:
            import ctypes

            sys.stdout.flush()
            sys.stderr.flush()
            ctypes.CDLL(None).fflush(None)  # what the RTL or a user's library printed
            os._exit(0)

    atexit.register(leave)
    try:
        main(prog_name="penhold")
    except SystemExit as end:
        succeeded = not end.code
        raise


if __name__ == "__main__":
    run()
