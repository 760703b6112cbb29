"""The `penhold` command. Each module that has a `command` is one of its subcommands."""

import atexit
import gc
import os
import re
import resource
import sys
from typing import Any

import click

from penhold.errors import InputError, PenholdError
from penhold_sim.cli.group import ModuleGroup
from penhold_sim.cli.output import plain

INTERRUPTED = 130
_ALLOCATIONS_A_COLLECTION = 500_000
_UNMAPPED = re.compile("failed to map segment|load shared object|allocate memory")


class _Main(ModuleGroup):
    """Turns each failure into one message. Click itself ends quietly on a broken pipe."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Walking the objects that imports make took a fifth of a short command's time.
        gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
        atexit.register(gc.freeze)
        # NumPy's idle threads would otherwise spin for a tenth of a second, from its import on.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
        try:
            return super().__call__(*args, **kwargs)
        except OSError as error:  # from printing the help, or the output
            click.echo(f"Error: {plain(_system_failure(error))}", err=True)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries the output again at exit
            sys.exit(InputError.exit_status)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except PenholdError as error:
            message, status = f"Error: {error}", error.exit_status
        except MemoryError:
            message, status = f"Error: {_out_of_memory()}", 1
        except (ImportError, OSError) as error:
            if not _memory_cap_bytes() or not _UNMAPPED.search(f"{error} {error.__context__}"):
                raise
            message, status = f"Error: {_out_of_memory()}", 1
        except KeyboardInterrupt:
            message, status = "Interrupted", INTERRUPTED
        click.echo("\n".join(map(plain, message.splitlines())), err=True)
        ctx.exit(status)


def _memory_cap_bytes() -> int | None:
    cap_bytes = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if cap_bytes == resource.RLIM_INFINITY else cap_bytes


def _out_of_memory() -> str:
    if cap_bytes := _memory_cap_bytes():
        return f"this needs more memory than the cap of {cap_bytes >> 20:,} MiB; raise 'ulimit -v'"
    return "this computer ran out of memory; try a smaller model"


def _system_failure(error: OSError) -> str:
    place = error.filename or "a file or the output"
    return f"cannot use {place}: {error.strerror or error}; check its disk and its permissions"


@click.group(
    "penhold",
    cls=_Main,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with 'penhold demo'. Exit status: 0, 1 for a device error or a mismatch, "
    "2 for bad input.",
)
@click.version_option(package_name="penhold")
def main() -> None:
    """A PCIe neural-network accelerator card that you can use before it exists."""
