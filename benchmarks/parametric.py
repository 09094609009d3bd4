"""smooth, synthesize and optimize on the SIR model, against its exact probabilities.

By default few seeds are used; --full takes 10 (20 for smooth), and adds a model with six parameters.
"""

import sys
import tempfile
import time
from pathlib import Path

import gpytorch
import numpy as np
import torch
from scipy.special import ndtr
from scipy.stats import poisson, qmc

from common import Row, print_rows
from npm_training.parametric import Experiment, optimize, smooth, synthesize
from npm_training.parametric.sample_set import SampleSet
from npm_training.parametric.smoothing import Surface
from npm_training.parametric.synthesis import Regions

EXACT = np.genfromtxt(
    Path(__file__).parents[1] / "test/training/parametric/sir_exact.csv", delimiter=",", names=True
)
GRID = np.column_stack([EXACT["ki"], EXACT["kr"]])
FORMULAS = {"peak": "G[35,45] (I > 30)", "extinction": "(I >= 1) U[100,200] (I <= 0)"}


class VariationalGP(gpytorch.models.ApproximateGP):
    def __init__(self, inducing):
        distribution = gpytorch.variational.CholeskyVariationalDistribution(len(inducing))
        super().__init__(gpytorch.variational.VariationalStrategy(self, inducing, distribution))
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(ard_num_dims=2))

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def predict_variational(samples, points):
    """Fit the same likelihood with 64 inducing points and 500 steps of Adam, and predict."""
    x, k, n = map(torch.tensor, (samples.points, samples.successes, samples.runs))
    model = VariationalGP(x[:64]).double()
    quadrature = gpytorch.utils.quadrature.GaussHermiteQuadrature1D().double()
    optimiser, log_ndtr = torch.optim.Adam(model.parameters(), 0.05), torch.special.log_ndtr
    for _ in range(500):
        optimiser.zero_grad()
        fit = quadrature(lambda f: k * log_ndtr(f) + (n - k) * log_ndtr(-f), model(x)).sum()
        (model.variational_strategy.kl_divergence() - fit).backward()
        optimiser.step()
    with torch.no_grad():
        latent = model.eval()(torch.tensor(points))
        return ndtr((latent.mean / (1 + latent.variance).sqrt()).numpy())


def sample_uniformly(experiment, points, runs, seed):
    samples = SampleSet(experiment, seed, int)
    samples.sample(qmc.Sobol(2, seed=seed).random(points), runs)
    return samples


def measure_cpu_time(function, *args, **options):
    """Return the result, and the CPU seconds summed over all threads."""
    start = time.process_time()
    return function(*args, **options), time.process_time() - start


def compute_rmse(values, exact):
    return np.sqrt(np.mean((values - exact) ** 2))


def benchmark_smooth(name, sir, seeds):
    exact, peer_results = EXACT[name], []
    for seed in range(max(seeds // 2, 1)):
        values, seconds = measure_cpu_time(
            predict_variational, sample_uniformly(sir, 256, 2560, seed), sir.to_unit_cube(GRID)
        )
        peer_results.append((compute_rmse(values, exact), seconds))
    peer_error, peer_seconds = np.mean(peer_results, axis=0)
    for runs in (2560, None):
        scores = []
        for seed in range(20 if runs else 2 * seeds):
            surface, seconds = measure_cpu_time(smooth, sir, runs, seed=seed)
            value, low, high = surface.at(GRID)
            covered = ((low <= exact) & (exact <= high))[(exact > 0.01) & (exact < 0.99)]
            scores.append((compute_rmse(value, exact), seconds, 100 * covered.mean()))
        error, seconds, coverage = np.mean(scores, axis=0)
        job = f"smooth, {name}, {f'{runs:,} runs' if runs else 'defaults'}"
        if runs:
            yield Row(f"{job}: RMSE", error, "", "1 time", "variational", peer_error)
            yield Row(f"{job}: time", seconds, "s", "5 times", "variational", peer_seconds)
        else:
            yield Row(f"{job}: worst RMSE", max(scores)[0], "", "0.005")
            yield Row(f"{job}: time", seconds, "s", "20 s")
        yield Row(f"{job}: coverage, {len(scores)} seeds", coverage, "%", "93%")


def compute_error_percentages(regions, exact):
    """Return the percentages of the grid that are in the wrong region, and uncertain."""
    results = regions.at(GRID)
    wrong = results == np.where(exact > regions.threshold, "below", "above")
    return 100 * wrong.mean(), 100 * np.mean(results == "uncertain")


def find_uniform_run_count(sir, exact, seeds):
    """Return the fewest runs at 512 even points with which the median seed meets both targets."""
    runs = 1024
    while True:
        sample_sets = [sample_uniformly(sir, 512, runs, seed) for seed in range(seeds)]
        surfaces = [
            Surface(samples, samples.fit_probability(), False, 0.95) for samples in sample_sets
        ]
        wrong, uncertain = np.median(
            [compute_error_percentages(Regions(s, 0.1, 0.05), exact) for s in surfaces], axis=0
        )
        if wrong <= 1 and uncertain <= 5:
            return runs
        runs = int(runs * (2 if uncertain > 8 else 1.15))


def benchmark_synthesize(name, sir, seeds):
    results = [synthesize(sir, 0.1, seed=seed) for seed in range(seeds)]
    wrong, uncertain = np.max(
        [compute_error_percentages(regions, EXACT[name]) for regions in results], axis=0
    )
    yield Row(f"synthesize, {name}: wrong, worst seed", wrong, "%", "1%")
    yield Row(f"synthesize, {name}: uncertain, worst seed", uncertain, "%", "5%")
    runs, uniform_runs = (
        np.median([r.runs for r in results]),
        find_uniform_run_count(sir, EXACT[name], seeds // 2),
    )
    yield Row(
        f"synthesize, {name}: median", runs, "runs", "2 times", "uniform design", uniform_runs
    )


def benchmark_optimize(name, sir, seeds):
    """Compare with a 25 by 25 grid of 80 runs each. Optima are evaluated with 50,000 new runs."""
    rng = np.random.default_rng(0)

    def estimate_means(points, runs):
        robustness = sir.run(np.repeat(points, runs, axis=0), rng).robustness
        return robustness.reshape(-1, runs).mean(axis=1)

    grid = sir.from_unit_cube(np.indices((25, 25)).reshape(2, -1).T / 24)
    values = estimate_means(grid, 80)
    best = estimate_means(grid[np.argsort(-values)[:10]], 50_000).max()
    results = estimate_means(
        [optimize(sir, 5000, seed=seed).point for seed in range(seeds)], 50_000
    )
    gap = 100 * (best - results.min()) / np.ptp(values)
    yield Row(f"optimize, {name}: below the grid's best, worst seed", gap, "% of range", "2%")


def benchmark_six_parameters():
    """Three species that arrive and leave. Their total at time 1 is Poisson, which is the reference."""
    rates = [f"{kind}{i}" for kind in "ad" for i in range(3)]
    lines = ["species: {X0: 0, X1: 0, X2: 0}", "parameters:"]
    lines += [f"  {rate}: {{default: 2, range: [0.5, 5]}}" for rate in rates] + ["reactions:"]
    lines += [f"  in{i}: {{change: {{X{i}: 1}}, rate: 3 * a{i}}}" for i in range(3)]
    lines += [f"  out{i}: {{change: {{X{i}: -1}}, rate: d{i} * X{i}}}" for i in range(3)]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "six.yaml").write_text("\n".join(lines))
        six = Experiment(Path(directory, "six.yaml"), "G[1,1] (X0 + X1 + X2 > 10)")
    points = np.random.default_rng(0).uniform(0.5, 5, (1000, 6))
    arrive, leave = points[:, :3], points[:, 3:]
    exact = poisson.sf(10, (3 * arrive / leave * (1 - np.exp(-leave))).sum(axis=1))
    for count in (1800, 5000):
        surface, seconds = measure_cpu_time(smooth, six, points=count)
        job = f"smooth, six parameters, {count:,} points"
        yield Row(f"{job}: RMSE", compute_rmse(surface.at(points).value, exact), "")
        yield Row(f"{job}: time", seconds, "s")


def generate_rows(full=False):
    torch.set_num_threads(1)
    for name, formula in FORMULAS.items():
        for benchmark in (benchmark_smooth, benchmark_synthesize, benchmark_optimize):
            yield from benchmark(name, Experiment("sir", formula), 10 if full else 2)
    if full:
        yield from benchmark_six_parameters()


if __name__ == "__main__":
    print_rows(generate_rows("--full" in sys.argv))
