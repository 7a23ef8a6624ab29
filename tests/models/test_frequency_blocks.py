"""FAT and ETB against plain versions written with torch.fft and loops."""

import itertools

import pytest
import torch
from support import shake
from torch.nn import functional as F

from rsdet_plugins.models import ETB
from rsdet_plugins.models.layers import fourier
from rsdet_plugins.models.layers.fat import FAT, FDWA, WINDOWS, FrequencyModulation


def assert_same_values_and_gradients(module, reference, x):
    x = x.double().requires_grad_()
    inputs, results = [x, *module.parameters()], []
    for function in (module, lambda x: reference(module, x)):
        out = function(x)
        probe = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
        results.append([out, *torch.autograd.grad((out * probe).sum(), inputs)])
    for ours, theirs in zip(*results, strict=True):
        torch.testing.assert_close(
            ours, theirs, rtol=1e-7, atol=1e-8 * (1 + theirs.abs().max().item())
        )


def modulation_by_fft(module, x):
    _, height, width, channels = x.shape
    weight = torch.complex(*module.spectrum).view(4, 3, channels)
    padded = F.pad(x, (0, 0, 0, -width % 4, 0, -height % 4)).cpu()
    out = torch.zeros_like(padded)
    for top, left in itertools.product(range(0, height, 4), range(0, width, 4)):
        block = torch.fft.rfft2(padded[:, top : top + 4, left : left + 4], dim=(1, 2))
        out[:, top : top + 4, left : left + 4] = torch.fft.irfft2(
            block * weight.cpu(), (4, 4), (1, 2)
        )
    return out[:, :height, :width].to(x.device)


def attention_by_loops(module, x):
    _, height, width, _ = x.shape
    outputs = []
    for head, part, (rows, columns) in zip(
        module.heads, module.qkv(x).chunk(4, -1), WINDOWS, strict=True
    ):
        table, out = head.bias.view(2 * rows - 1, -1), torch.zeros_like(part.chunk(3, -1)[0])
        for top, left in itertools.product(range(0, height, rows), range(0, width, columns)):
            ys, xs = range(top, min(top + rows, height)), range(left, min(left + columns, width))
            y, x_ = torch.tensor(list(itertools.product(ys, xs))).T
            q, k, v = part[:, y, x_].chunk(3, -1)
            bias = table[y[:, None] - y + rows - 1, x_[:, None] - x_ + columns - 1]
            out[:, y, x_] = (q @ k.mT * q.shape[-1] ** -0.5 + bias).softmax(-1) @ v
        outputs.append(out)
    return module.out(torch.cat(outputs, -1))


def etb_by_fft(etb, x):
    norm, heads = "ortho" if etb.fsa.orthonormal else "backward", etb.fsa.heads

    def on_tokens(layer, maps):
        return layer(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    def gate(layer, z):
        return (
            z
            * on_tokens(layer.expand, layer.norm(on_tokens(layer.squeeze, z.real)).relu()).sigmoid()
        )

    def by_head(maps):
        return maps.flatten(2).unflatten(1, (heads, -1))

    def attention(q, k, temperature):
        q, k = (m / m.abs().square().sum(-1, keepdim=True).sqrt() for m in (q, k))
        return q @ k.mT * temperature[:, None, None]

    def fft(maps):
        return torch.fft.fft2(maps, norm=norm)

    def back(z):
        return torch.fft.ifft2(z, norm=norm).abs()

    u = on_tokens(etb.attention_norm, x)
    z = fft(u)
    a = attention(by_head(z), by_head(z), etb.fsa.temperature)
    attended = back(torch.complex(a.real.softmax(-1), a.imag.softmax(-1)) @ by_head(z))
    fsa = on_tokens(
        etb.fsa.out, torch.cat([attended.reshape(x.shape), back(gate(etb.fsa.gate, z))], 1)
    )
    q, k, v = (by_head(on_tokens(branch, u)) for branch in etb.ssa.qkv)
    attended = (attention(q, k, etb.ssa.temperature).softmax(-1) @ v).reshape(x.shape)
    x = x + fsa + on_tokens(etb.ssa.out, torch.cat([attended, on_tokens(etb.ssa.local, u)], 1))
    y, ffn = on_tokens(etb.ffn_norm, x), etb.effn
    halves = gate(ffn.first_gate, fft(y)).abs(), on_tokens(ffn.first_conv, y)
    e = torch.cat([half * F.gelu(half) for half in halves], 1)
    both = torch.cat([back(gate(ffn.second_gate, fft(e))), on_tokens(ffn.second_conv, e)], 1)
    return x + on_tokens(ffn.out, both)


@pytest.mark.parametrize("size", [(8, 8), (6, 11), (1, 3)])
@pytest.mark.parametrize(
    ("kind", "reference"), [(FrequencyModulation, modulation_by_fft), (FDWA, attention_by_loops)]
)
def test_fat_parts_match_their_definitions_at_any_size(kind, reference, size, device):
    torch.manual_seed(0)
    module = shake(kind(8), 0.5).to(device, torch.float64)
    assert_same_values_and_gradients(module, reference, torch.randn(2, *size, 8, device=device))


@pytest.mark.parametrize("orthonormal", [False, True])
@pytest.mark.parametrize("size", [(4, 4), (5, 7), (6, 1)])
def test_etb_matches_torch_fft(size, orthonormal, device):
    torch.manual_seed(0)
    etb = shake(ETB(16, 2, orthonormal), 0.3).to(device, torch.float64)
    assert_same_values_and_gradients(etb, etb_by_fft, torch.randn(2, 16, *size, device=device))


def test_fresh_modulation_changes_nothing():
    x = torch.randn(1, 5, 9, 4)
    torch.testing.assert_close(FrequencyModulation(4)(x), x)


def test_magnitude_has_a_finite_gradient_at_zero():
    z = torch.zeros(1, 2, 2, 2, 3, requires_grad=True)
    fourier.magnitude(z).sum().backward()
    assert (z.grad == 0).all()


@torch.no_grad()
def test_orthonormal_etb_keeps_its_scale_as_maps_grow():
    torch.manual_seed(0)
    plain, steady = ETB(32, 4).eval(), ETB(32, 4, orthonormal=True).eval()
    small, large = torch.randn(1, 32, 8, 8), torch.randn(1, 32, 32, 32)
    assert plain(large).std() > 5 * plain(small).std()
    assert steady(large).std() / steady(small).std() == pytest.approx(1, abs=0.1)


def test_parameter_counts():
    counts = [sum(p.numel() for p in m.parameters()) for m in (FAT(128), FAT(192), ETB())]
    assert counts == [234_308, 523_332, 802_976]
