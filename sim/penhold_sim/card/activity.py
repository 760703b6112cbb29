"""Describes what a card is doing now. It changes nothing."""

from penhold.spec.activity import (
    Activity,
    CcuActivity,
    CommandActivity,
    QueueActivity,
    ccus_named,
)
from penhold.spec.registers import control
from penhold.spec.rings import Opcode
from penhold_sim.card.card import Card
from penhold_sim.card.host_interface.queue import InHand, Queue
from penhold_sim.card.host_interface.scheduler import Pipeline

_OPCODES = {opcode.value: opcode.name for opcode in Opcode}


def activity_of(card: Card) -> Activity:
    ccus = [
        CcuActivity(index, *pipeline.job, _engines(pipeline))
        for index, pipeline in enumerate(card.scheduler.pipelines)
        if pipeline.job
    ]
    queues = [_queue(card, index, queue, ccus) for index, queue in card.controller.queues.items()]
    return Activity(_card_state(card), len(card.function.host.mappings), queues, ccus)


def _engines(pipeline: Pipeline) -> dict[str, str]:
    """A CCU that was made to hang may have had no instruction to hang in."""
    member = pipeline.ccu.member
    if (
        pipeline.started_ps is not None
        and member
        and member.engines.state.ccu.hangs
        and not member.run.live
    ):
        return {"sequencer": f"its program's end has gone unreported since cycle {member.ended:,}"}
    return pipeline.ccu.activity()


def _card_state(card: Card) -> str:
    status = card.errors.registers[control.STATUS]
    if not card.controller.link_up:
        return "link down"
    if status & control.STATUS_HALTED:
        return "halted"
    if status & control.STATUS_RUNNING:
        return "running"
    return "not enabled" if status & control.STATUS_READY else "resetting"


def _queue(card: Card, index: int, queue: Queue, ccus: list[CcuActivity]) -> QueueActivity:
    commands = []
    for number, held in queue.in_hand.items():
        tag, opcode = held.command.tag, held.command.opcode
        own = [ccu for ccu in ccus if (ccu.queue, ccu.tag) == (index, tag)]
        age_ps = int(card.env.now) - held.since_ps
        name, state = _OPCODES.get(opcode, str(opcode)), _state(queue, held, own)
        commands.append(CommandActivity(number % queue.entries, tag, name, age_ps, state))
    counts = queue.rung, queue.fetched, queue.posted, queue.taken
    tail, head, posted, taken = (count % queue.entries for count in counts)
    return QueueActivity(index, queue.entries, tail, head, posted, taken, commands)


def _state(queue: Queue, held: InHand, ccus: list[CcuActivity]) -> str:
    if held.ended and queue.completions_are_full:
        return "waits for TAKEN, as the completion ring is full"
    if not held.begun:
        return "waits for a slot" if held.command.opcode == Opcode.RUN else "is under way"
    if not held.ended and held.command.opcode == Opcode.NETWORK:
        return "waits for the network engine"
    if held.ended or not ccus:
        return "has ended, and its completion is late"
    doing = "runs on" if any(ccu.engines for ccu in ccus) else "moves its tensors or program for"
    return f"{doing} {ccus_named(ccus)}"
