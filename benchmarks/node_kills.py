"""kill -9 the node or a worker at random moments while a scanner sends, and count what is lost."""

import argparse

from node_rig import stand

from rig.kills import kill_at_random

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with stand() as made:
        outcome = kill_at_random(made, arguments.kills, arguments.seed, pause_s=0.05)
    for name, count in vars(outcome).items():
        print(f"{name.replace('_', ' ')}: {count:,}")
