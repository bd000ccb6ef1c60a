"""ArCHer against PPO on Twenty Questions: episodes to a return."""

from comparisons.declaration import Arm, Comparison, Settings, grid
from comparisons.questions_start import questions_start


def _ppo(
    lr: float, episodes: int, epochs: int, minibatches: int, gamma: float, lam: float
) -> Settings:
    return {
        "optimizer.lr": lr,
        "algorithm.groups": episodes,
        "algorithm.epochs": epochs,
        "algorithm.minibatches": minibatches,
        "algorithm.gamma": gamma,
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
            "algorithm.actor_steps": 16,
            "algorithm.critic_warmup": 2,
            "optimizer.lr": 3e-3,
            "eval.every": 3,
        },
        grid({"algorithm.gamma": [0.8, 0.9], "algorithm.entropy_bonus": [0.03, 0.1]}),
        chosen={"algorithm.gamma": 0.9, "algorithm.entropy_bonus": 0.03},
        budget=1152,
    ),
    baseline=Arm(
        "ppo",
        {"algorithm.name": "ppo", "algorithm.critic_lr": 3e-3, "algorithm.log_kl": False},
        [
            _ppo(3e-3, episodes=32, epochs=2, minibatches=2, gamma=1.0, lam=1.0),
            _ppo(3e-3, episodes=32, epochs=2, minibatches=2, gamma=0.9, lam=0.8),
            _ppo(2e-3, episodes=16, epochs=2, minibatches=1, gamma=0.95, lam=0.9),
            _ppo(3e-3, episodes=64, epochs=4, minibatches=4, gamma=0.95, lam=0.9),
        ],
        chosen=_ppo(3e-3, episodes=32, epochs=2, minibatches=2, gamma=1.0, lam=1.0),
    ),
    score="mean_return",
    threshold=-5.0,  # No player that only guesses gets above -6.6.
    cost="episodes",
    budget=3840,
    target=5,
    tuning_seeds=(100,),
)
