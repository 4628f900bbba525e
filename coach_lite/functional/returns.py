"""Returns and advantages over [time, ...] tensors."""

import torch
from torch import Tensor


def discounted_sums(values: Tensor, decay: Tensor) -> Tensor:
    """Solve y[t] = values[t] + decay[t] y[t + 1], with nothing after the last row.

    The horizon doubles in each pass, so a rollout of 2,048 steps takes 11 passes rather than 2,048.
    """
    span = 1
    while span < len(values):
        values = torch.cat([values[:-span] + decay[:-span] * values[span:], values[-span:]])
        decay = torch.cat([decay[:-span] * decay[span:], decay[-span:]])
        span *= 2
    return values


def running_sums(values: Tensor, decay: Tensor, carried: Tensor) -> Tensor:
    """Solve y[t] = values[t] + decay[t - 1] y[t - 1] forwards in time, over one rollout after another.

    `carried` is what earlier rows add to the first. It is set in place to what these add to the next rollout's.
    """
    values = torch.cat([values[:1] + carried, values[1:]])
    sums = discounted_sums(values.flip(0), decay.roll(1, 0).flip(0)).flip(0)
    carried.copy_(decay[-1] * sums[-1])
    return sums


def generalized_advantages(
    reward: Tensor, value: Tensor, next_value: Tensor, discount: Tensor, done: Tensor, trace_decay: Tensor | float
) -> Tensor:
    """GAE (Schulman et al., 2016). `discount` is 0 after termination, and `done` cuts the trace at any episode end."""
    return discounted_sums(reward + discount * next_value - value, discount * trace_decay * ~done)


def lambda_returns(
    reward: Tensor, next_value: Tensor, discount: Tensor, done: Tensor, trace_decay: Tensor | float
) -> Tensor:
    """G[t] = r + discount ((1 - decay) next_value + decay G[t + 1]). The decay is 0 at `done` and in the last row."""
    goes_on = torch.cat([~done[:-1], torch.zeros_like(done[-1:])])
    carried = discount * trace_decay * goes_on
    return discounted_sums(reward + (discount - carried) * next_value, carried)


def retrace(error: Tensor, ratio: Tensor, discount: Tensor, done: Tensor) -> Tensor:
    """The Retrace target (Munos et al., 2016) less Q(s, a), from one-step errors and the actions' importance ratios."""
    return discounted_sums(error, discount * ratio.clamp(max=1).roll(-1, 0) * ~done)


def standardized(values: Tensor) -> Tensor:
    """The values with a mean of 0 and a deviation of 1."""
    return (values - values.mean()) / (values.std() + 1e-8)
