"""Instructions of one shape share what was worked out for it."""

from penhold.spec.chip import load_chip
from penhold.spec.encoding import encode
from penhold.spec.formats import PrimitiveType
from penhold.spec.isa import Operand, Vector
from penhold.spec.timing import vector_cost
from penhold.spec.vector import Arithmetic, Combine, VectorOp
from penhold_sim.card.ccu.program import Program


def test_instructions_of_one_shape_keep_their_own_words_and_macs():
    chip, squares = load_chip("edge"), Arithmetic(VectorOp.MUL, combine=Combine.ADD)

    def work(offset):
        a, b = (Operand(PrimitiveType.F32, at, (256, 4)) for at in (0, offset))
        return Vector(0, squares, (4, 8), 1, 1, Operand(PrimitiveType.F32, 8192, (4,)), a, b)

    works = [work(offset) for offset in (0, 4096, 4100, 2048, 2052)]
    forms = [task.form for task in Program(encode(works), chip).steps]
    assert [form.macs for form in forms] == [0, 32, 32, 32, 32]
    words = [round(vector_cost(chip, each).words) for each in works]
    assert words[1] < words[2]
    assert [form.l1_bytes for form in forms] == [count * 32 for count in words]
    assert forms[1] is forms[3]
