"""The module SparseFfn."""

import pytest
import torch
import wgsparse
from cases import sparse_ffn
from support import assert_close
from torch.utils.checkpoint import checkpoint


def make(**options):
    return wgsparse.SparseFfn(16, 40, group_size=8, active_groups=2, samples_per_group=4, **options)


def test_it_has_the_names_of_a_llama_block():
    ffn, x = make(), torch.randn(2, 3, 16)
    shapes = {name: tuple(tensor.shape) for name, tensor in ffn.state_dict().items()}
    weights = {
        "gate_proj.weight": (40, 16),
        "up_proj.weight": (40, 16),
        "down_proj.weight": (16, 40),
    }
    assert shapes == {"bias": (5,), **weights}
    assert [name for name, _ in ffn.named_buffers()] == ["bias"]
    truth = sparse_ffn(x.double(), *(w.double() for w in ffn.parameters()), ffn.bias)
    assert_close(ffn(x), truth)
    assert_close(torch.compile(ffn, backend="aot_eager", fullgraph=True)(x), truth)
    assert ffn.load.sum() == 2 * 6 * 2


def test_the_bias_moves_against_the_load_of_training_alone():
    ffn, x = make(balance_rate=0.5), torch.randn(6, 16)
    ffn.bias[:2] = 100
    ffn.eval()(x)
    assert not ffn.load.any()
    checkpoint(ffn.train(), x, use_reentrant=False).sum().backward()
    ffn.balance()
    assert ffn.bias.tolist() == [99.5, 99.5, 0.5, 0.5, 0.5]
    assert not ffn.load.any()


def test_the_bias_stays_f32():
    ffn, x = make(), torch.randn(6, 16)
    ffn.bias += 1e-3
    with torch.autocast("cpu", torch.bfloat16):
        y = ffn(x)
    assert torch.equal(ffn.bfloat16()(x.bfloat16()), y)
    assert torch.equal(ffn.bias, torch.full((5,), 1e-3))


def test_bad_sizes_are_refused_at_once():
    with pytest.raises(ValueError, match="the group size 32 does not divide the 40 neurons"):
        wgsparse.SparseFfn(16, 40)


def train(rank, directory):
    torch.distributed.init_process_group("gloo", (directory / "store").as_uri(), None, 2, rank)
    torch.manual_seed(rank)
    ffn = make(balance_rate=0.01)
    model = torch.nn.parallel.DistributedDataParallel(ffn)
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=2e-2), []
    for _ in range(40):
        x = torch.randn(48, 16)
        loss = (model(x) - x.abs()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        ffn.balance()
        losses.append(loss.item())
    torch.save((losses, ffn.state_dict()), directory / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_train_one_model(tmp_path):
    torch.multiprocessing.spawn(train, (tmp_path,), nprocs=2)
    (losses, state), (other_losses, other_state) = (
        torch.load(tmp_path / f"{r}.pt") for r in (0, 1)
    )
    assert losses != other_losses
    assert losses[-1] < losses[0] / 2 and other_losses[-1] < other_losses[0] / 2
    assert state["bias"].any()
    for name, tensor in state.items():
        assert torch.equal(tensor, other_state[name]), name
