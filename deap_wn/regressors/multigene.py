"""`MultiGeneRegressor`: multi-gene genetic programming, as in GPTIPS."""

import math
import time
from collections.abc import Iterator, Sequence
from operator import attrgetter
from random import Random
from typing import Any

from deap import base, gp, tools

from ..evolution.gene_evaluator import GeneEvaluator
from ..evolution.genes import cxGenes, genGenes, mutGene
from ..evolution.selection import select_nondominated
from ..fitting.losses import FAILED
from ..interrupts import defer_interrupt, stop_on_interrupt
from ..machine.sets import primitive_set
from ..machine.tokens import Tokens
from ..validation import check_choice, check_count
from .base import check_max_time, draw_seed
from .sum_regressor import SumRegressor, compute_deadline
from .training_set import TrainingSet

FUNCTION_SETS = {
    "gptips": ("add", "sub", "mul", "add3", "mul3"),
    "mgptips": ("add", "sub", "mul", "gptips_div", "psqrt", "plog", "square", "cube", "sin", "cos"),
}
CONSTANT_RANGE = (-10.0, 10.0)
CROSSOVER_PROBABILITY = 0.84
MUTATION_PROBABILITY = 0.14
"""With the remaining probability, a parent is copied."""


class _Fitness(base.Fitness):
    """Error and complexity. DEAP compares them in that order, which is lexicographic parsimony pressure."""

    weights = (-1.0, -1.0)


class _Individual(list):
    def __init__(self, genes: Sequence[gp.PrimitiveTree]) -> None:
        super().__init__(genes)
        self.fitness = _Fitness()


def _select_by_tournament(
    population: list[_Individual], count: int, tournament_size: int, rng: Random
) -> list[_Individual]:
    """Select like ``tools.selTournament``, but draw from ``rng`` instead of the global generator."""
    tournaments = ([rng.choice(population) for _ in range(tournament_size)] for _ in range(count))
    return [max(aspirants, key=attrgetter("fitness")) for aspirants in tournaments]


class MultiGeneRegressor(SumRegressor):
    """Multi-gene genetic programming with the algorithm and defaults of GPTIPS 2 (Searson, 2015).

    A model is an intercept plus a few trees, its genes, weighted by least squares. `front_` holds the
    most accurate one, ``front_.best()``, and the simpler ones found during the search. `model_` is the
    one with the lowest estimated prediction error. A gene that may have a pole within the training
    ranges is rejected. Ctrl-C keeps the best so far.

    Parameters
    ----------
    functions : {"gptips", "mgptips"} or sequence of str, default="gptips"
        GPTIPS's sums and products of two and three arguments; the wider set of Žegklitz and Pošík's
        mGPTIPS; or names from the table of primitives.
    population_size : int, default=100
    generations : int, default=150
        Including the random initial population.
    max_genes : int, default=4
    max_height : int, default=3
        The maximum height of a gene. A single leaf has height 0, so this is GPTIPS's depth of 4.
    tournament_size : int, default=10
    elite_fraction : float, default=0.15
        The fraction of each generation that is copied unchanged.
    max_time : float, optional
        Search for this many seconds, regardless of `generations`.
    random_state : int or RandomState, optional

    Attributes
    ----------
    n_generations_ : int
    """

    def __init__(
        self, *, functions: str | Sequence[str] = "gptips", population_size: int = 100, generations: int = 150,
        max_genes: int = 4, max_height: int = 3, tournament_size: int = 10, elite_fraction: float = 0.15,
        max_time: float | None = None, random_state: Any = None,
    ) -> None:  # fmt: skip
        self.functions = functions
        self.population_size = population_size
        self.generations = generations
        self.max_genes = max_genes
        self.max_height = max_height
        self.tournament_size = tournament_size
        self.elite_fraction = elite_fraction
        self.max_time = max_time
        self.random_state = random_state

    def _check_parameters(self) -> None:
        if isinstance(self.functions, str):
            check_choice("functions, unless it is a list of names,", self.functions, FUNCTION_SETS)
        check_count("population_size", self.population_size, 2)
        check_count("generations", self.generations, 1)
        check_count("max_genes", self.max_genes, 1)
        check_count("max_height", self.max_height, 0, 10)
        check_count("tournament_size", self.tournament_size, 1)
        if not (isinstance(self.elite_fraction, int | float) and 0 <= self.elite_fraction < 1):
            raise ValueError(f"elite_fraction must be at least 0 and below 1, not {self.elite_fraction!r}.")
        check_max_time(self.max_time)

    def _search_formulas(self, data: TrainingSet) -> list[Tokens]:
        functions = FUNCTION_SETS[self.functions] if isinstance(self.functions, str) else self.functions
        pset = primitive_set(len(data.names), functions, CONSTANT_RANGE)
        evaluator = GeneEvaluator(pset, data.X, data.y, ("error", "complexity"), sample_weight=data.weights)
        archive: list[_Individual] = []
        self.n_generations_ = 0
        rng = Random(draw_seed(self.random_state))
        with stop_on_interrupt():
            # Compile the kernels first, so that compilation does not count against max_time.
            evaluator([gp.PrimitiveTree([pset.mapping[pset.arguments[0]]])])
            deadline = compute_deadline(self.max_time)
            for children in self._run_generations(self._create_toolbox(pset, evaluator, rng), rng):
                archive = select_nondominated(archive + children)
                self.n_generations_ += 1
                if time.monotonic() >= deadline if self.max_time else self.n_generations_ == self.generations:
                    break
        with defer_interrupt():
            valid_individuals = [individual for individual in archive if individual.fitness.values[0] < FAILED]
            return [
                data.mean_model,
                *(evaluator.model(individual).simplify().tokens for individual in valid_individuals),
            ]

    def _create_toolbox(self, pset: gp.PrimitiveSet, evaluator: GeneEvaluator, rng: Random) -> base.Toolbox:
        toolbox = base.Toolbox()
        toolbox.register("genes", genGenes, pset, self.max_genes, self.max_height, rng=rng)
        toolbox.register("individual", tools.initIterate, _Individual, toolbox.genes)
        toolbox.register("clone", _Individual)  # These operators never change a gene, so clones may share them.
        toolbox.register("mate", cxGenes, max_genes=self.max_genes, max_height=self.max_height, rng=rng)
        toolbox.register("mutate", mutGene, pset=pset, max_height=self.max_height, rng=rng)
        toolbox.register("select", _select_by_tournament, tournament_size=self.tournament_size, rng=rng)
        toolbox.register("evaluate_all", evaluator.many)
        return toolbox

    def _run_generations(self, toolbox: base.Toolbox, rng: Random) -> Iterator[list[_Individual]]:
        """Yield each generation's evaluated children, indefinitely. No DEAP loop has GPTIPS's elitism or variation."""
        elite_count = min(math.ceil(self.elite_fraction * self.population_size), self.population_size - 1)
        elite: list[_Individual] = []
        children = [toolbox.individual() for _ in range(self.population_size)]
        while True:
            for child, values in zip(children, toolbox.evaluate_all(children)):
                child.fitness.values = values
            yield children
            population = elite + children
            elite = tools.selBest(population, elite_count)
            children = self._create_offspring(population, self.population_size - elite_count, toolbox, rng)

    def _create_offspring(
        self, population: list[_Individual], count: int, toolbox: base.Toolbox, rng: Random
    ) -> list[_Individual]:
        """Unlike in ``algorithms.varOr``, each selected parent is used once, and a crossover keeps both children."""
        parents = map(toolbox.clone, toolbox.select(population, count + 1))
        children: list[_Individual] = []
        while len(children) < count:
            draw = rng.random()
            if draw < CROSSOVER_PROBABILITY:
                children += toolbox.mate(next(parents), next(parents))
            elif draw < CROSSOVER_PROBABILITY + MUTATION_PROBABILITY:
                children += toolbox.mutate(next(parents))
            else:
                children.append(next(parents))
        return children[:count]
