"""Which members join an ensemble and how much each counts, both learnt on dev."""

import torch
from torch import Tensor
from torch.nn import functional

_RIVALS = 16  # The other tokens are too unlikely to matter.
_PRIOR = torch.tensor([0.5, 0.1])  # attention and CTC, shared out among the members
_PRIOR_STRENGTH = 1.0
_LEAST_GAIN = 0.01  # of the dev loss


def learn_weights(scores: Tensor, truth: Tensor) -> tuple[Tensor, float]:
    """Weights [members, 2] for scores [steps, tokens, members, 2], and the loss that they leave."""
    likeliest = scores[..., 0].amax(-1).scatter(1, truth[:, None], torch.inf)
    rivals = likeliest.topk(min(_RIVALS, scores.shape[1])).indices  # the true token first
    scores = scores[torch.arange(len(scores))[:, None], rivals].flatten(2)
    prior = (_PRIOR / (scores.shape[2] // 2)).log().repeat(scores.shape[2] // 2)
    logs = prior.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([logs], max_iter=50, line_search_fn="strong_wolfe")

    def surprise() -> Tensor:
        return functional.cross_entropy(scores @ logs.exp(), truth * 0, reduction="sum")

    def objective() -> Tensor:
        # Without a prior, a dev set with no errors would drive the weights up without end.
        optimizer.zero_grad()
        loss = surprise() + _PRIOR_STRENGTH * (logs - prior).square().mean()
        loss.backward()
        return loss

    with torch.enable_grad():
        optimizer.step(objective)
    return logs.detach().exp().view(-1, 2), float(surprise().detach())


def select_members(scores: Tensor, truth: Tensor, costs: list[float], budget: float) -> list[int]:
    """Add whichever member helps most, while one does and fits. The cheapest always fits."""
    chosen: list[int] = []
    loss, room = torch.inf, max(budget, min(costs))
    while options := [m for m, cost in enumerate(costs) if m not in chosen and cost <= room]:
        losses = {m: learn_weights(scores[:, :, [*chosen, m]], truth)[1] for m in options}
        best = min(losses, key=losses.__getitem__)
        if losses[best] > (1 - _LEAST_GAIN) * loss:
            break
        chosen.append(best)
        loss, room = losses[best], room - costs[best]
    return chosen
