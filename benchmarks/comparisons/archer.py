"""ArCHer against PPO on Twenty Questions: episodes to a return."""

from comparisons.declaration import Arm, Comparison, Settings, grid
from comparisons.questions_start import questions_start


def _ppo(lr: float, episodes: int, epochs: int, minibatches: int, lam: float) -> Settings:
    return {
        "optimizer.lr": lr,
        "algorithm.groups": episodes,
        "algorithm.epochs": epochs,
        "algorithm.minibatches": minibatches,
        "algorithm.lam": lam,
        "eval.every": 384 // episodes,
    }


COMPARISON = Comparison(
    title="Twenty Questions, 16 objects",
    start=questions_start(objects=16, attributes=8, questions=10, skill=0.3),
    settings={"model.top_layers": 1, "algorithm.critic_width": 128, "eval.episodes": 160},
    method=Arm(
        "archer",
        {
            "algorithm.name": "archer",
            "algorithm.groups": 32,
            "algorithm.batch_size": 128,
            "algorithm.critic_steps": 100,
            "algorithm.actor_steps": 10,
            "algorithm.critic_warmup": 2,
            "eval.every": 3,
        },
        grid({"optimizer.lr": [1e-3, 3e-3], "algorithm.entropy_bonus": [0.0, 0.05]}),
        budget=960,
    ),
    baseline=Arm(
        "ppo",
        {"algorithm.name": "ppo", "algorithm.critic_lr": 3e-3, "algorithm.log_kl": False},
        [
            _ppo(3e-3, episodes=32, epochs=2, minibatches=2, lam=1.0),
            _ppo(3e-3, episodes=32, epochs=2, minibatches=2, lam=0.8),
            _ppo(2e-3, episodes=16, epochs=2, minibatches=1, lam=0.9),
            _ppo(3e-3, episodes=64, epochs=4, minibatches=4, lam=0.9),
        ],
    ),
    score="mean_return",
    threshold=-5.0,  # No player that only guesses gets above -6.6.
    cost="episodes",
    budget=3840,
    target=5,
    tuning_seeds=(100,),
)
