"""PettingZoo environments. A game is one episode of one copy, from its reset until no agent is left."""
