"""95% intervals and comparisons. A `Sample` holds each task's outcomes, as those are correlated."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval = tuple[float, float]
Sample = Sequence[Sequence[float]]

Z = statistics.NormalDist().inv_cdf(0.975)
_FIRST_T = (12.7062, 4.3027, 3.1824, 2.7764)
_VALUES_AT_ONCE = 2**22


def t_quantile(degrees: int) -> float:
    """Student's 97.5% point, to three decimals. Past the table, by Fisher's expansion."""
    if degrees <= len(_FIRST_T):
        return _FIRST_T[degrees - 1]
    terms = (
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
        (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
    )
    return Z + sum(term / degrees**power for power, term in enumerate(terms, 1))


def wilson_interval(successes: float, count: float, z: float = Z) -> Interval:
    if count == 0:
        return 0.0, 1.0
    centre = (successes + z**2 / 2) / (count + z**2)
    half = z * math.sqrt(successes * (count - successes) / count + z**2 / 4) / (count + z**2)
    return (centre - half if successes else 0.0), (centre + half if successes < count else 1.0)


def effective_size(sample: Sample) -> float:
    """How many independent episodes would say as much of the success rate."""
    count = sum(map(len, sample))
    if count == len(sample):
        return count
    rate = _mean(sample)
    squares = sum((sum(task) - rate * len(task)) ** 2 for task in sample)
    return size_from_sums(len(sample), count, rate, sum(len(t) ** 2 for t in sample), squares)


def size_from_sums(
    tasks: int, count: int, rate: float, squared_tries: float, squared_residuals: float
) -> float:
    """`effective_size`, from sums over the tasks. A residual is wins less `rate` times tries."""
    if count == tasks:
        return count
    # As if a task's repeats always agreed. With one outcome throughout, nothing says otherwise.
    least = count**2 / squared_tries
    if tasks == 1 or rate in (0, 1):
        return least
    # Korn and Graubard's allowance for a variance that few tasks estimate.
    allowance = (t_quantile(tasks - 1) / t_quantile(count - 1)) ** 2
    variance = tasks / (tasks - 1) * squared_residuals / count**2 * allowance
    return min(count, max(least, rate * (1 - rate) / variance)) if variance else count


def success_interval(sample: Sample) -> Interval:
    size = effective_size(sample)
    return wilson_interval(_mean(sample) * size if size else 0, size)


def mean_interval(sample: Sample) -> Interval | None:
    """None where the values show no spread, as nothing is then known of how far they could go."""
    values = {value for task in sample for value in task}
    if values and values <= {0, 1}:
        return success_interval(sample)
    if len(sample) < 2 or len(values) < 2:
        return None
    count = sum(map(len, sample))
    independent = _variance_of_mean([[value] for task in sample for value in task])
    half = max(
        t_quantile(len(sample) - 1) * math.sqrt(_variance_of_mean(sample)),
        t_quantile(count - 1) * math.sqrt(independent),
    )
    return _mean(sample) - half, _mean(sample) + half


def t_interval(values: Sequence[float], bound: float = math.inf) -> Interval | None:
    """For the mean of independent values, such as one from each seed. None if they all agree."""
    if len(values) < 2 or math.isclose(min(values), max(values), abs_tol=1e-12):
        return None
    mean = statistics.fmean(values)
    half = t_quantile(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return max(-bound, mean - half), min(bound, mean + half)


def rates_interval(rates: Sequence[float]) -> Interval | None:
    """The same for success rates. Near 0 and 1 they are skewed, which Wilson's form allows for."""
    if not t_interval(rates):
        return None
    mean = statistics.fmean(rates)
    size = mean * (1 - mean) * len(rates) / statistics.variance(rates)
    return wilson_interval(mean * size, size, t_quantile(len(rates) - 1))


def pass_at_k(tries: int, successes: int, k: int) -> float:
    """The chance that at least one of k tries succeeds."""
    return 1 - pass_hat_k(tries, tries - successes, k)


def pass_hat_k(tries: int, successes: int, k: int) -> float:
    """The chance that all k succeed."""
    if not 1 <= k <= tries:
        raise ValueError(f"k={k} must be from 1 to the number of tries, {tries}")
    return math.comb(successes, k) / math.comb(tries, k)


def weighted_rate(
    rates: Sequence[float], sizes: Sequence[float], weights: Sequence[float]
) -> tuple[float, Interval]:
    """Of independent success rates, by Price and Bonett's interval. `sizes` are effective ones."""
    if len(rates) == 1:
        return rates[0], wilson_interval(rates[0] * sizes[0], sizes[0])
    made_up, mean, centre, variance = 2 / len(rates), 0.0, 0.0, 0.0
    for rate, size, weight in zip(rates, sizes, weights, strict=True):
        shrunk = (rate * size + made_up) / (size + 2 * made_up)
        mean += weight * rate
        centre += weight * shrunk
        variance += weight**2 * shrunk * (1 - shrunk) / (size + 2 * made_up)
    mean, half = round(mean, 12), Z * math.sqrt(variance)
    return mean, (max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)))


def paired_difference(
    strata: Sample, weights: Sequence[float], bound: float = 1.0
) -> tuple[float, Interval]:
    """The weighted mean of per-task differences, which lie from `-bound` to `bound`.

    As in Agresti and Min's interval, each side is granted half a made-up win, shared out among the
    strata. So a few tasks that all agree prove nothing. That win is as large as the differences
    that were seen: a whole one would swamp those of tasks that were tried many times.
    """
    made_up, mean, centre, variance = 0.5 / len(strata), 0.0, 0.0, 0.0
    for differences, weight in zip(strata, weights, strict=True):
        count = len(differences) + 2 * made_up
        shrunk = sum(differences) / count
        squares = sum(each**2 for each in differences)
        size = squares / sum(map(abs, differences)) if squares else 1.0
        squares += 2 * made_up * size**2 - count * shrunk**2
        mean += weight * statistics.fmean(differences)
        centre += weight * shrunk
        variance += weight**2 * squares / (count - 1) / count
    degrees = sum(len(each) - 1 for each in strata)
    half = t_quantile(degrees) * math.sqrt(variance) if degrees else math.inf
    return mean, (max(-bound, min(mean, centre - half)), min(bound, max(mean, centre + half)))


def iqm(scores: ArrayLike) -> float:
    """The mean of the middle half of all the scores."""
    return float(_iqm_of_rows(np.asarray(scores, float).reshape(1, -1))[0])


def iqm_interval(scores: ArrayLike, replicates: int = 50_000) -> Interval | None:
    """A bootstrap that draws runs anew within each task. Shape: [runs, tasks]. One run has none."""
    table = np.asarray(scores, float)
    runs, tasks = table.shape
    if runs < 2:
        return None
    generator, at_once = np.random.default_rng(0), max(1, _VALUES_AT_ONCE // table.size)
    drawn = []
    for done in range(0, replicates, at_once):
        rows = generator.integers(runs, size=(min(at_once, replicates - done), runs, tasks))
        drawn.append(_iqm_of_rows(table[rows, np.arange(tasks)].reshape(len(rows), -1)))
    low, high = np.percentile(np.concatenate(drawn), [2.5, 97.5])
    return float(low), float(high)


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> float:
    """That a run of the first beats one of the second, on a task. Shapes: [runs, tasks]."""
    x, y = np.asarray(first, float)[:, None], np.asarray(second, float)[None]
    return float(((x > y) + (x == y) / 2).mean())


def _iqm_of_rows(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    dropped = rows.shape[1] // 4
    means: NDArray[np.float64] = np.sort(rows)[:, dropped : rows.shape[1] - dropped].mean(1)
    return means


def _mean(sample: Sample) -> float:
    return math.fsum(map(math.fsum, sample)) / sum(map(len, sample))


def _variance_of_mean(sample: Sample) -> float:
    mean, tasks = _mean(sample), len(sample)
    squares = sum((sum(task) - mean * len(task)) ** 2 for task in sample)
    return tasks / (tasks - 1) * squares / sum(map(len, sample)) ** 2
