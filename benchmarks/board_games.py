"""Judges the policies of the presets tic_tac_toe and connect_four.

python benchmarks/board_games.py tic_tac_toe RUN ...
python benchmarks/board_games.py connect_four RUN ...
"""

import sys
from functools import cache

import numpy as np

import coach_lite as cl

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def lost_games(choose, moves_first):
    """How many sequences of an opponent's moves beat `choose(observation)` at tic-tac-toe."""

    def has_line(marks):
        return any(marks.issuperset(line) for line in LINES)

    @cache
    def count(own, other, is_own_turn):
        free = [square for square in range(9) if square not in own | other]
        if has_line(own) or has_line(other) or not free:
            return int(has_line(other))
        if not is_own_turn:
            return sum(count(own, other | {square}, True) for square in free)
        board = np.array([[square in own, square in other] for square in range(9)], np.int8).reshape(3, 3, 2)
        action = choose({"observation": board, "action_mask": np.isin(range(9), free).astype(np.int8)})
        return count(own | {int(action)}, other, False)

    return count(frozenset(), frozenset(), moves_first)


def wins_and_blocks(observation):
    """A connect-four player that takes a win, else blocks the opponent's, and else plays at random."""
    board, legal = observation["observation"], np.flatnonzero(observation["action_mask"])
    rows = 5 - board.sum((0, 2))  # row 0 is the top
    for side in (0, 1):
        for column in legal:
            if _completes_four(board[..., side], rows[column], column):
                return column
    return np.random.choice(legal)


def _completes_four(marks, row, column):
    def run(down, right):
        for length in range(3):
            y, x = row + down * (length + 1), column + right * (length + 1)
            if not (0 <= y < 6 and 0 <= x < 7 and marks[y, x]):
                return length
        return 3

    return any(run(down, right) + run(-down, -right) >= 3 for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)))


def main(game, *runs):
    for run in runs:
        if game == "tic_tac_toe":
            first, second = (lost_games(cl.load_policy(run).act, seat) for seat in (True, False))
            print(f"{run}: {first} sequences of moves beat it as the first player, and {second} as the second")
            continue
        for name, opponent in (("random play", "random"), ("wins_and_blocks", wins_and_blocks)):
            shares = cl.evaluate(run, 1000, seed=1234, opponent=opponent)["metrics"]
            print(
                f"{run}: against {name}, {shares['evaluation/wins']:.1%} wins, {shares['evaluation/draws']:.1%} draws"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
