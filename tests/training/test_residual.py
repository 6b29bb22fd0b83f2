import torch

from flatview.training.networks.residual import (
    ResidualBlock,
    ResidualUNet,
    add_missing_blocks,
    fold_blocks,
    freeze_batch_norm,
    unfold_blocks,
)


def test_folding_preserves_output_and_removes_norms_and_gains():
    torch.manual_seed(0)
    network, features = ResidualUNet((4, 8), (2, 1)), 3 * torch.randn(2, 4, 8, 8) + 1
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        for _ in range(20):
            network(features)
        expected = network.eval()(features)
        fold_blocks(network)
        assert torch.allclose(network(features), expected, atol=1e-4)
    assert not [name for name in network.state_dict() if "norm" in name or "gain" in name]


def test_unfolding_preserves_output_in_evaluation_and_training_mode():
    torch.manual_seed(0)
    network, features = ResidualUNet((4, 8), (2, 1)), 3 * torch.randn(8, 4, 32, 32) + 1
    fold_blocks(network)
    expected = network(features)
    unfold_blocks(network, features)
    assert list(network.state_dict()) == list(ResidualUNet((4, 8), (2, 1)).state_dict())
    assert torch.allclose(network.eval()(features), expected, atol=1e-4)
    assert torch.allclose(network.train()(features), expected, atol=1e-2)


def test_added_block_is_near_identity_with_full_gradient():
    torch.manual_seed(0)
    new_block, added_block, features = (
        ResidualBlock(4),
        torch.nn.Sequential(ResidualBlock(4)),
        torch.randn(2, 4, 8, 8),
    )
    added_block.load_state_dict(add_missing_blocks(added_block, {}))
    assert torch.allclose(added_block(features), features, atol=1e-3)
    for block in (new_block, added_block):
        block(features).sum().backward()
    assert added_block[0].second.weight.grad.norm() > new_block.second.weight.grad.norm() / 2


def test_block_has_gradient_under_large_negative_bias():
    torch.manual_seed(0)
    block = ResidualBlock(4)
    torch.nn.init.constant_(block.first.bias, -100)
    block(torch.randn(2, 4, 8, 8)).square().mean().backward()
    assert block.first.weight.grad.flatten(1).any(1).all()


def test_batch_norm_statistics_freeze_near_end_of_run():
    block, was_updated = ResidualBlock(4), []
    for progress in (0.5, 0.9):
        previous_mean = block.norm.running_mean.clone()
        freeze_batch_norm(block, progress)
        block(torch.ones(2, 4, 8, 8))
        was_updated.append(not torch.equal(block.norm.running_mean, previous_mean))
    assert was_updated == [True, False]
