"""Reproduce the measurements: python benchmarks.py --help lists the studies."""

import argparse

from deap_wn.experiments import comparison, means, safety, thesis
from deap_wn.experiments.knowledge import forms, groups, shapes
from deap_wn.experiments.laws import study as laws
from deap_wn.experiments.peers import study as peers
from deap_wn.experiments.scripts import study as scripts
from deap_wn.experiments.speed import study as speed

STUDIES = {
    "thesis": thesis,
    "comparison": comparison,
    "peers": peers,
    "laws": laws,
    "scripts": scripts,
    "speed": speed,
    "safety": safety,
    "means": means,
    "forms": forms,
    "shapes": shapes,
    "groups": groups,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name, study in STUDIES.items():
        summary = (study.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        study.add_arguments(command)
        command.set_defaults(run=study.main)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
