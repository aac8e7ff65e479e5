"""AdamW, with two more kinds of parameter group."""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95


def _orthogonal(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1 by Newton-Schulz steps, with the coefficients of Muon (Jordan, 2024).

    PyTorch's own Muon works in bfloat16, which many CPUs only emulate.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    x: Tensor = (matrix.T if tall else matrix) / (matrix.norm() + 1e-7)
    for _ in range(5):
        square = x @ x.T
        x = torch.addmm(x, torch.addmm(square, square, square, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.t() if tall else x


class Optimiser(torch.optim.AdamW):
    """A group with `prior` has a normal prior of that precision, which `answers` of data weigh against.

    The matrices of a group with `muon` step along their momentum, made orthogonal.
    """

    def __init__(self, groups: list[dict[str, Any]], rate: float, weight_decay: float, answers: int) -> None:
        super().__init__(groups, rate, weight_decay=weight_decay, fused=True)
        self.answers, self._rates = answers, [group["lr"] for group in self.param_groups]

    def slow_to(self, share: float) -> None:
        for group, rate in zip(self.param_groups, self._rates, strict=True):
            group["lr"] = rate * share

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and group.get("prior"):
                    parameter.grad.add_(parameter, alpha=group["prior"] / self.answers)
                if parameter.grad is not None and group.get("muon"):
                    self._muon(parameter, group["lr"], group["weight_decay"])
        super().step()

    def _muon(self, matrix: Any, rate: float, weight_decay: float) -> None:
        state = self.state[matrix]
        if not state:
            state.update(
                momentum=torch.zeros_like(matrix), step=torch.zeros(())
            )  # AdamW loads none without `step`
        direction = matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
        size = 0.2 * max(matrix.shape) ** 0.5  # as large as a step of AdamW
        matrix.mul_(1 - rate * weight_decay).add_(_orthogonal(direction), alpha=-rate * size)
        matrix.grad = None
