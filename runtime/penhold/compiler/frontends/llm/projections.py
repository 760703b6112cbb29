"""The queries, keys and values of a layer, in ordinary and in latent attention."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from penhold.compiler.frontends.llm.config import Latent
from penhold.compiler.frontends.llm.context import Context
from penhold.compiler.frontends.llm.linear import Scaled
from penhold.compiler.frontends.llm.mixed import Mixed
from penhold.compiler.view import View
from penhold.spec.affine import Index
from penhold.spec.formats import PrimitiveType as Type

_ROLES = "query", "key", "value"

Turn = Callable[[View, View | None], View]
"""Gives heads their positions, in BF16, in the second view if there is one."""


class Projected(NamedTuple):
    """Each is (rows, heads, size) in BF16."""

    queries: View
    new: list[View]  # for the halves of the cache
    value_size: int


def project(c: Context, x: Scaled, layer: Index, turn: Turn) -> Projected:
    if c.config.latent:
        return _latent(c, c.config.latent, x, layer, turn)
    products: Iterable[View] = (_heads(c, role, x, layer) for role in _ROLES)
    experts = c.config.experts
    if c.rows.count * (experts.count // experts.chosen if experts else 1) <= c.info.free_rows:
        # The weights set the pace, so no load that waits for a product may come before them.
        products = list(products)
    heads = []
    for role, y in zip(_ROLES, products, strict=True):
        c.row(f"attention.{role}")
        if f"{role}_norm" in c.parameters.norms:
            y = c.norm(f"{role}_norm", y, layer, Type.F32)
        heads.append(c.b.cast(y, Type.BF16) if role == "value" else turn(y, None))
    return Projected(heads[0], heads[1:], c.config.head_size)


def _heads(c: Context, role: str, x: Scaled, layer: Index) -> View:
    c.row(f"attention.{role}")
    return c.linear(role, x, layer).split(1, c.config.head_size)


def join_heads(c: Context, found: View, layer: Index) -> View:
    """(rows, heads * size) from what each head found. Rows of padding are zero."""
    b, rows = c.b, c.rows

    def written(view: View) -> View:
        one_span = rows.count == rows.span_rows and not isinstance(rows, Mixed)
        return view if one_span else view.limit(0, rows.used)

    if not c.config.latent:
        return written(b.reshape(found, (rows.count, found.size // rows.count)))
    c.row("attention.value")
    values = c.linear("value_up", written(found).arrange([1, 0, 2]), layer).arrange([1, 0, 2])
    joined = b.empty((rows.count, values.size // rows.count), Type.BF16)
    b.copy(values, out=joined.split(1, values.shape[2]))
    return joined


def _latent(c: Context, latent: Latent, x: Scaled, layer: Index, turn: Turn) -> Projected:
    """Queries move into the latent space, where all heads meet the same keys."""
    b, (rank, _, plain, rotary, _) = c.b, latent
    c.row("attention.latent")
    roles = ["latent_down", "query_down"] if latent.query_rank else ["latent_down"]
    down, *query_down = c.whole(roles, x, layer, "allreduce")
    down = down.arrange([0, None, 1])
    keys = b.empty(down.shape, Type.BF16)
    b.copy(c.norm("latent_norm", down.slice(2, 0, rank), layer), out=keys.slice(2, 0, rank))
    turn(down.slice(2, rank, rotary), keys.slice(2, rank, rotary))

    c.row("attention.query")
    if query_down:
        x = c.scaled(c.norm("query_norm", query_down[0], layer))
    heads = c.linear("query_up" if query_down else "query", x, layer).split(1, plain + rotary)
    queries = b.empty((*heads.shape[:2], rank + rotary), Type.BF16)
    turn(heads.slice(2, plain, rotary), queries.slice(2, rank, rotary))
    c.row("attention.key")
    moved = c.linear("key_up", heads.slice(2, 0, plain).arrange([1, 0, 2]), layer)
    b.copy(moved, out=queries.slice(2, 0, rank).arrange([1, 0, 2]))
    return Projected(queries, [keys], rank)
