"""What the trust-region projections share (Otto et al., ICLR 2021, arXiv 2101.09207).

`p` is the prediction and `q` the old policy. The projection is the distribution nearest to `p` whose mean and
covariance are each within a bound of `q`, state by state.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..functional.categorical import Categorical
from ..functional.gaussians import CholeskyGaussian, DiagonalGaussian, Gaussian, RootGaussian, mahalanobis
from ..parameters import Parameters
from ..schedules import Scheduled, ScheduledPositive
from . import interop
from .entropy import EntropyProjection, EntropyProjectionParameters

_COV_BOUND_FOR_ANY_ACTIONS = 3e-4


class ProjectionParameters(Parameters):
    """A trust region around the old policy. Distances are squared, and summed over action dimensions."""

    mean_bound: ScheduledPositive = 0.03
    """The largest distance of a state's mean from the old one. For discrete actions, the largest KL divergence."""
    cov_bound: ScheduledPositive | None = 1e-3
    """The largest distance of a state's covariance from the old one.

    None suits any action space. It is 3e-4 where there is a covariance.
    """
    entropy: EntropyProjectionParameters | None = None
    """A scheduled bound on the entropy of a Gaussian policy."""


class Projection(nn.Module):
    """Subclasses define `mean_distance`, `cov_distance` and `project_scale`."""

    full_form: ClassVar[type[CholeskyGaussian] | type[RootGaussian]] = CholeskyGaussian
    """What a policy with a full covariance must output."""
    supports_discrete: ClassVar[bool] = False
    """Whether `project_discrete` is defined."""

    def __init__(self, params: ProjectionParameters) -> None:
        super().__init__()
        self.params = params
        self.mean_bound = Scheduled(params.mean_bound)
        self.cov_bound = Scheduled(params.cov_bound or _COV_BOUND_FOR_ANY_ACTIONS)
        self.entropy: EntropyProjection | None = params.entropy.build() if params.entropy else None

    def mean_distance(self, p: Gaussian, q: Gaussian) -> Tensor:
        """A quadratic form in the difference of the means."""
        raise NotImplementedError

    def cov_distance(self, p: Gaussian, q: Gaussian) -> Tensor:
        """Per state, how far p's covariance is from q's. This is what `cov_bound` limits."""
        raise NotImplementedError

    def project_scale(self, p: Gaussian, q: Gaussian, bound: Tensor) -> Tensor:
        """The std, factor or root nearest to p's whose `cov_distance` from q is within the bound."""
        raise NotImplementedError

    def project_discrete(self, p: Categorical, q: Categorical, bound: Tensor) -> Categorical:
        """The distribution nearest to p that is within the bound of q.

        A subclass that defines this also sets `supports_discrete`.
        """
        raise NotImplementedError

    def cov_regression(self, p: Gaussian, projected: Gaussian) -> Tensor:
        """The covariance's part of `regression_loss`. By default it is `cov_distance`."""
        return self.cov_distance(p, projected)

    def forward(self, p: Any, q: Any) -> Any:
        """Project any distribution that `interop` reads, and return the same kind of object."""
        new, old = interop.as_pair(p, q, self.full_form)
        if self.mean_bound.tensor.device != new[0].device:
            with torch.inference_mode(False):  # or the moved buffers could never change again
                self.to(new[0].device)
        self.begin(old)
        return interop.like(p, self.project(new, old))

    def project[Form: Gaussian | Categorical](self, p: Form, q: Form) -> Form:
        """Apply the trust region and the entropy bound. No gradient reaches q."""
        if type(p) is not type(q) or not isinstance(p, Categorical | DiagonalGaussian | self.full_form):
            raise InputError(
                f"project cannot take a {type(p).__name__} and a {type(q).__name__}. Give two of DiagonalGaussian "
                f"or of {self.full_form.__name__}, or call the projection itself, which converts them."
            )
        solve: Any = self._project_categorical if isinstance(p, Categorical) else self._project_gaussian
        return solve(p, q.detach())

    def _project_categorical(self, p: Categorical, q: Categorical) -> Categorical:
        self.check_discrete()
        return self.project_discrete(p, q, self.mean_bound(p.log_probs.dtype))

    def _project_gaussian(self, p: Gaussian, q: Gaussian) -> Gaussian:
        if self.entropy and self.entropy.apply_first:
            p = self.entropy(p, q)
        dtype = p.mean.dtype
        fraction = step_fraction(self.mean_distance(p, q), self.mean_bound(dtype))
        p = type(p)(torch.lerp(q.mean, p.mean, fraction.unsqueeze(-1)), self.project_scale(p, q, self.cov_bound(dtype)))
        return self.entropy(p, q) if self.entropy and not self.entropy.apply_first else p

    def distances(self, p: Any, q: Any) -> tuple[Tensor, Tensor]:
        """What `mean_bound` and `cov_bound` limit, per state. The second has the batch shape of the scales."""
        p, q = interop.as_pair(p, q, self.full_form)
        if isinstance(p, Categorical):
            kl = p.kl(q)
            return kl, torch.zeros_like(kl)
        return self.mean_distance(p, q), self.cov_distance(p, q)

    def regression_loss(self, p: Any, projected: Any, state_dependent: bool) -> Tensor:
        """Per state, the loss that pulls p towards its projection, which is held constant.

        A scale that is not `state_dependent` is left out: its owner sets it to the projected one after the update.
        """
        p, projected = interop.as_pair(p, projected, self.full_form)
        target = projected.detach()
        if isinstance(p, Categorical):
            return p.kl(target)
        loss = self.mean_distance(p, target)
        return loss + self.cov_regression(p, target) if state_dependent else loss

    def begin(self, old: Any) -> None:
        """See the old policy over a whole rollout. The first call fixes where the entropy bound starts."""
        if self.entropy:
            old = interop.as_tuple(old)
            if isinstance(old, Categorical):
                self.check_discrete()
            self.entropy.begin(old)

    def seek(self, step: int, total: int | None = None) -> None:
        """Move every schedule to `step` of `total`. The training loop does this by itself."""
        for module in self.modules():
            if isinstance(module, Scheduled):
                module.seek(step, total)

    def check_discrete(self) -> None:
        """Refuse the settings that discrete actions cannot honour."""
        if not self.supports_discrete:
            raise self.params.error(
                "", "is defined for Gaussians only. Use KLProjectionParameters for discrete actions."
            )
        if self.entropy:
            raise self.params.error("entropy", "is defined for Gaussians only. Set it to None for discrete actions.")


class ClosedFormProjectionParameters(ProjectionParameters):
    """The settings that the Frobenius and Wasserstein projections share."""

    scale_by_precision: bool = True
    """Whether the mean's step is measured in old standard deviations, and for Wasserstein the covariance's too."""


class ClosedFormProjection(Projection):
    """The base of the Frobenius and Wasserstein projections, which measure the mean's step in the same way."""

    def __init__(self, params: ClosedFormProjectionParameters) -> None:
        super().__init__(params)
        self.scale_by_precision = params.scale_by_precision

    def mean_distance(self, p: Gaussian, q: Gaussian) -> Tensor:
        return mahalanobis(q, p.mean) if self.scale_by_precision else (p.mean - q.mean).square().sum(-1)


def step_fraction(distance: Tensor, bound: Tensor) -> Tensor:
    """The share of a step that fits a bound on its square. Taking the maximum first keeps gradients finite at 0."""
    return (bound / distance.clamp_min(bound)).sqrt()
