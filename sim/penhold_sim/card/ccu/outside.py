"""Starts the instructions that another block of the card carries out."""

import msgspec
import simpy

from penhold.errors import Fault, ProgramError
from penhold.spec.commands import Command
from penhold.spec.isa import Base, Call, Collective, GroupCollective
from penhold_sim.card.ccu.context import Job


def hand_over(job: Job, work: Call | Collective) -> simpy.Event:
    if datapath := job.blocks.datapath:
        datapath.settle()
    return _call(job, work) if isinstance(work, Call) else _collective(job, work)


def _call(job: Job, call: Call) -> simpy.Event:
    end = call.offset + call.size_bytes
    if job.blocks.cpu is None or not 0 <= call.offset < end <= job.sizes[Base.COMMANDS]:
        raise ProgramError(Fault.BAD_ADDRESS, "a call reaches no command of a control CPU")
    address = job.launch.bases[Base.COMMANDS].address + call.offset
    encoded = job.blocks.memory.read(address, call.size_bytes).tobytes()
    try:
        command = msgspec.msgpack.decode(encoded, type=Command)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ProgramError(Fault.CPU_OPERATOR, f"the command is damaged: {error}") from None
    return job.blocks.cpu.call(command, job.launch.bases)


def _collective(job: Job, work: Collective) -> simpy.Event:
    network, bases = job.blocks.network, job.launch.bases
    if network is None:
        raise ProgramError(Fault.COLLECTIVE, "this card has no network port")
    source, target = (bases[at.base].address + at.offset for at in (work.source, work.target))
    group = (work.first, work.stride) if isinstance(work, GroupCollective) else ()
    shape = work.kind, work.type, work.count, work.cards
    return network.collective(*shape, source, target, job.launch.slot, *group)
