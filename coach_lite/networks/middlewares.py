"""Middlewares sit between the merged embeddings and the heads."""

from enum import StrEnum

import torch
from torch import Tensor, nn

from ..parameters import Count
from .layers import Dense, Layer
from .stacks import Stack, StackParameters, dense_layers, make_layer


class MiddlewareScheme(StrEnum):
    """Named stacks of dense layers: none, 64, 512, or three of 128."""

    Empty = "Empty"
    Shallow = "Shallow"
    Medium = "Medium"
    Deep = "Deep"


_WIDTHS = {"Empty": (), "Shallow": (64,), "Medium": (512,), "Deep": (128, 128, 128)}


class MiddlewareParameters(StackParameters):
    """The settings that every middleware has."""

    scheme: MiddlewareScheme | list[Layer] = MiddlewareScheme.Medium
    """A list of layers, or the name of a stack of dense layers."""
    num_streams: Count = 1
    """Independent copies of the middleware on the same input. Each stream gets its own copy of each head."""


class Middleware(nn.Module):
    """One stream. `self.layers` is the scheme; a subclass that adds to it sets `size` to its own output's."""

    def __init__(self, params: MiddlewareParameters, features: int, dense: type[Dense] | None) -> None:
        super().__init__()
        layers = dense_layers(*_WIDTHS[params.scheme]) if isinstance(params.scheme, str) else params.scheme
        if not layers:
            params.refuse_layer_settings("dense_layer")
        self.layers = Stack(params, layers, (features,), dense)
        self.size = self.layers.size

    def forward(self, features: Tensor) -> Tensor:
        """The `size` features that the heads get, for each row of merged embeddings."""
        return self.layers(features)

    def probe(self, features: Tensor) -> Tensor:
        """The output for rows that each start an episode."""
        return self(features)


class FCMiddlewareParameters(MiddlewareParameters):
    """Fully connected layers."""

    path = "Middleware"


class AvgL1NormMiddlewareParameters(MiddlewareParameters):
    """The scheme's layers, then a linear one whose outputs are divided by their mean size (Fujimoto et al., 2023)."""

    path = "AvgL1NormMiddleware"

    scheme: MiddlewareScheme | list[Layer] = MiddlewareScheme.Empty
    units: Count = 256
    """The size of the output."""


class AvgL1NormMiddleware(Middleware):
    def __init__(self, params: AvgL1NormMiddlewareParameters, features: int, dense: type[Dense] | None) -> None:
        super().__init__(params, features, dense)
        # torch's own biases are not zero, so an input of zeros still gives an output that can be scaled.
        self.output = make_layer(Dense(units=params.units), (self.size,), params.dense_layer or dense, "torch", 1)
        self.size = params.units

    def forward(self, features: Tensor) -> Tensor:
        output = self.output(self.layers(features))
        return output / output.abs().mean(-1, keepdim=True).clamp(min=1e-8)


class RecurrentMiddlewareParameters(MiddlewareParameters):
    """The settings of a middleware that keeps a state from step to step."""

    sequence_length: Count = 8
    """How many steps gradients flow back. Each sequence starts from the state that acting had there."""


class RecurrentMiddleware(Middleware):
    """A subclass sets `state_size` and defines `step`. Unrolling, resets and stored states are taken care of."""

    state_size: int

    def embed(self, features: Tensor) -> Tensor:
        """The work that does not depend on the state, done for all steps at once."""
        return self.layers(features)

    def step(self, embedded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the next state. An episode starts with a state of zeros."""
        raise NotImplementedError

    def probe(self, features: Tensor) -> Tensor:
        """The output for rows that each start an episode."""
        return self.step(self.embed(features), features.new_zeros(len(features), self.state_size))[0]

    def unroll(self, features: Tensor, stored: Tensor, restart: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs and the last state of sequences. Where `restart` is set, a step takes the `stored` state."""
        outputs, state = [], stored[0]
        for time, embedded in enumerate(self.embed(features).unflatten(0, (stored.shape[0], -1)).unbind()):
            if time:
                state = torch.where(restart[time].unsqueeze(-1), stored[time], state)
            output, state = self.step(embedded, state)
            outputs.append(output)
        return torch.cat(outputs), state


class LSTMMiddlewareParameters(RecurrentMiddlewareParameters):
    """The scheme's layers, then one LSTM."""

    path = "LSTMMiddleware"

    number_of_lstm_cells: Count = 256
    """The size of the LSTM's output."""


class LSTMMiddleware(RecurrentMiddleware):
    def __init__(self, params: LSTMMiddlewareParameters, features: int, dense: type[Dense] | None) -> None:
        super().__init__(params, features, dense)
        self.size = cells = params.number_of_lstm_cells
        self.state_size = 2 * cells
        self.from_input = nn.Linear(self.layers.size, 4 * cells)
        self.from_hidden = nn.Linear(cells, 4 * cells, bias=False)
        nn.init.orthogonal_(self.from_input.weight)
        nn.init.orthogonal_(self.from_hidden.weight)
        nn.init.zeros_(self.from_input.bias)

    def embed(self, features: Tensor) -> Tensor:
        return self.from_input(self.layers(features))

    def step(self, embedded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = state.chunk(2, -1)
        keep_input, keep_cell, candidate, keep_output = (embedded + self.from_hidden(hidden)).chunk(4, -1)
        cell = keep_cell.sigmoid() * cell + keep_input.sigmoid() * candidate.tanh()
        hidden = keep_output.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], -1)
