"""The operators that only a GPU has, or that draw from its generator, in plain arithmetic."""

from functools import wraps

import torch

from tests.emulator.runtime import generators, library

_registrations = torch.library.Library("aten", "IMPL")


def register():
    _registrations.impl("record_stream", lambda tensor, stream: None, "CUDA")
    _registrations.impl("native_dropout", _dropout, "CUDA")
    _registrations.impl("_scaled_dot_product_efficient_attention", _attention, "CUDA")
    _registrations.impl("_scaled_dot_product_efficient_attention_backward", _attention_backward, "CUDA")


def _one_launch(kernel):
    """Count a call as one launch, whichever operators it uses, and keep autocast out of it."""

    @wraps(kernel)
    def launch(*arguments, **keywords):
        library.enter_kernel()
        try:
            with torch.autocast("cuda", enabled=False):
                return kernel(*arguments, **keywords)
        finally:
            library.leave_kernel()

    return launch


@_one_launch
def _dropout(states, rate, is_training):
    is_kept = _draw_kept(states, rate, generators[states.device.index])
    return states * is_kept * (1 / (1 - rate)), is_kept


@_one_launch
def _attention(query, key, value, bias, wants_log_sums, rate=0.0, is_causal=False, *, scale=None):
    """Check what the memory-efficient kernel demands, and compute its result in fp32."""
    assert query.dtype == key.dtype == value.dtype
    assert not is_causal, "the emulator has no causal attention"
    if bias is not None:
        _check_bias(bias, query)
    seed = torch.randint(2**62, (), generator=generators[query.device.index])
    weights, dropout = _weights_and_dropout(query, key, bias, rate, seed, scale)
    return (
        _as_kernel_gives((weights * dropout) @ value.float(), query),
        query.new_empty(0),
        seed,
        seed.clone(),
    )


@_one_launch
def _attention_backward(
    gradient,
    query,
    key,
    value,
    bias,
    out,
    log_sums,
    seed,
    offset,
    rate,
    needs,
    is_causal=False,
    *,
    scale=None,
):
    weights, dropout = _weights_and_dropout(query, key, bias, rate, seed, scale)
    for_weights = (gradient.float() @ value.float().mT) * dropout
    for_scores = weights * (for_weights - (for_weights * weights).sum(-1, keepdim=True))
    for_products = for_scores * _scale(query, scale)
    return (
        _as_kernel_gives(for_products @ key.float(), query),
        _as_kernel_gives(for_products.mT @ query.float(), key),
        _as_kernel_gives((weights * dropout).mT @ gradient.float(), value),
        for_scores.to(bias.dtype) if needs[3] else None,
    )


def _check_bias(bias, query):
    """The kernel reads the mask 16 bytes at a time."""
    assert bias.dtype == query.dtype, "invalid dtype for bias - should match query's dtype"
    strides = [stride for size, stride in zip(bias.shape[:3], bias.stride(), strict=False) if size > 1]
    offsets = [bias.data_ptr(), *(stride * bias.element_size() for stride in strides)]
    assert bias.stride(3) == 1 and not any(x % 16 for x in offsets), "attn_bias is not correctly aligned"


def _weights_and_dropout(query, key, bias, rate, seed, scale):
    """Return the attention weights, and the factors that dropout gives them. The seed repeats its draws."""
    scores = query.float() @ key.float().mT * _scale(query, scale)
    weights = (scores if bias is None else scores + bias).softmax(-1)
    return weights, _draw_kept(weights, rate, torch.Generator().manual_seed(int(seed))) / (1 - rate)


def _draw_kept(states, rate, generator):
    return (torch.rand(states.shape, generator=generator) >= rate).to(states.device)


def _scale(query, given):
    return query.shape[-1] ** -0.5 if given is None else given


def _as_kernel_gives(heads, like):
    """The kernel's results are [rows, heads, tokens, head width], but lie in memory token by token."""
    return heads.to(like.dtype).transpose(1, 2).contiguous().transpose(1, 2)
