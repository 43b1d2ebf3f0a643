"""Matrix products and attention."""

import math

from ..._native import Error, Tensor
from .._sizes import Dim
from .call import Call, Operand, converts, indices, literal


@converts("mm bmm mv dot _int_mm")
def matrix_product(c: Call, **rest: Tensor) -> Tensor:
    return c.b.matrix_product(*rest.values())


@converts("addmm addmv baddbmm addbmm")
def added_product(c: Call, x: Tensor, beta: Operand, alpha: Operand, **rest: Tensor) -> Tensor:
    result = c.b.matrix_product(*rest.values())
    if result.rank > len(c.shape):
        result = c.b.reduce(result.dtype, result, "sum", [0], False)
    result = result if alpha == 1 else c.map("{} * {}", result, alpha)
    if beta == 0:  # Not even a NaN of `x` counts.
        return result
    return c.map("{0} + {1}" if beta == 1 else "{0} + {2} * {1}", result, x, beta)


@converts("_cdist_forward")
def distances(c: Call, x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    *batch, row, other = indices(len(c.shape))
    size = c.b.shape(x1)[-1]
    gap = f"({c.stretched(x1, [*batch, row, 'k0'])} - {c.stretched(x2, [*batch, other, 'k0'])})"
    forms = {
        0: "sum({dtype}({gap} != 0) {over})",
        1: "sum(abs({gap}) {over})",
        2: "sqrt(sum({gap} * {gap} {over}))",
        math.inf: "max(max(abs({gap}) {over}), 0)",
    }
    form = forms.get(p, "sum(abs({gap}) ** {p} {over}) ** (1 / {p})")
    formula = form.format(gap=gap, over=f"for k0 < {size}", dtype=c.dtype, p=literal(p, c.dtype))
    return c.b.define(c.dtype, c.shape, formula)


class _Attention:
    """Tensors are [batch, head, position, element]. Heads of queries may share one of keys."""

    def __init__(
        self, c: Call, query: Tensor, key: Tensor, dropout_p: float, scale: Operand | None
    ) -> None:
        if dropout_p != 0:
            raise Error("dropout is not supported")
        self.c = c
        *self.rows, self.size = c.b.shape(query)
        _, groups, self.keys, _ = c.b.shape(key)
        self.share: Dim = self.rows[1] // groups if groups != 0 else 1
        self.group = "i1" if self.share == 1 else f"i1 // {self.share}"
        self.scale = f"rsqrt({c.dtype}({self.size}))" if scale is None else literal(scale, c.dtype)
        if scale is None and isinstance(self.size, int) and self.size > 0:
            self.scale = literal(self.size**-0.5, c.dtype)
        # A scale that shrinks goes first, so that a score which fits does not overflow on the way.
        self.shrinks = not isinstance(scale, float) or abs(scale) <= 1

    def by_keys(self, x: Tensor, y: Tensor) -> Tensor:
        """The product of each row of `x` with each row of `y`."""
        terms = (
            f"{x}[i0, i1, i2, k0] * {y}[i0, {self.group}, i3, k0] for k0 < {self.c.b.shape(x)[3]}"
        )
        return self.c.b.define(self.c.dtype, [*self.rows, self.keys], f"sum({terms})")

    def over_keys(self, weights: Tensor, y: Tensor) -> Tensor:
        terms = f"{weights}[i0, i1, i2, k0] * {y}[i0, {self.group}, k0, i3] for k0 < {self.keys}"
        return self.c.b.define(self.c.dtype, [*self.rows, self.c.b.shape(y)[3]], f"sum({terms})")

    def over_queries(self, weights: Tensor, x: Tensor, like: Tensor) -> Tensor:
        head, heads = (
            ("i1", "") if self.share == 1 else (f"i1 * {self.share} + k1", f"k1 < {self.share}, ")
        )
        terms = f"{weights}[i0, {head}, k0, i2] * {x}[i0, {head}, k0, i3]"
        formula = f"sum({terms} for {heads}k0 < {self.rows[2]})"
        return self.c.b.define(self.c.dtype, self.c.b.shape(like), formula)

    def scaled(self, x: Tensor) -> Tensor:
        return self.c.b.map(self.c.dtype, "{} * {}", x, self.scale)

    def scores(self, query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
        scores = (
            self.by_keys(self.scaled(query), key)
            if self.shrinks
            else self.scaled(self.by_keys(query, key))
        )
        scores = scores if mask is None else self.c.map("{} + {}", scores, mask)
        return self.c.map("{} if i3 <= i2 else -inf", scores) if is_causal else scores

    def sees_any(self, mask: Tensor, is_causal: bool) -> Tensor:
        shape = self.c.b.shape(mask)
        shape = [*[1] * (4 - mask.rank), *shape[:-2], self.rows[2] if is_causal else shape[-2], 1]
        seen = f"{self.c.stretched(mask, [*indices(3), 'k0'])} != -inf"
        return self.c.b.define(
            "bool", shape, f"max({seen}{' and k0 <= i2' * is_causal} for k0 < {self.keys})"
        )


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    c: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: Operand | None,
) -> list[Tensor]:
    heads = _Attention(c, query, key, dropout_p, scale)
    scores = heads.scores(query, key, attn_mask, is_causal)
    peak = c.b.reduce(c.dtype, scores, "max", [3], True)
    weights = c.map("exp({} - {})", scores, peak)
    total = c.b.reduce(c.dtype, weights, "sum", [3], True)
    results = [
        c.map("{} / {}", heads.over_keys(weights, value), total),
        c.map("{} + log({})", peak, total),
    ]
    if attn_mask is not None:  # A query that sees no key gives zeros.
        sees = heads.sees_any(attn_mask, is_causal)
        results = [c.b.map(c.dtype, "{} if {} else 0", each, sees) for each in results]
    return [results[0], c.b.reshape(results[1], heads.rows)]


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_gradients(
    c: Call,
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: Operand | None,
) -> list[Tensor]:
    heads = _Attention(c, query, key, dropout_p, scale)
    scores = heads.scores(query, key, attn_mask, is_causal)
    weights = c.map("exp({} - {})", scores, c.b.reshape(logsumexp, [*heads.rows, 1]))
    expected = c.b.reduce(c.dtype, c.map("{} * {}", grad_out, out), "sum", [3], True)
    d_scores = c.map("{} * ({} - {})", weights, heads.by_keys(grad_out, value), expected)
    return [
        heads.scaled(heads.over_keys(d_scores, key)),
        heads.scaled(heads.over_queries(d_scores, query, key)),
        heads.over_queries(weights, grad_out, value),
    ]
