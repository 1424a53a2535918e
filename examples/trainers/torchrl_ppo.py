"""TorchRL's PPO loss and collector on CartPole. Usage: torchrl_ppo.py [STEPS]"""

import sys

import envring
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import GymWrapper
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

if __name__ == "__main__":
    torch.manual_seed(0)
    # TorchRL does not take Gymnasium's default, next-step autoreset.
    envs = GymWrapper(envring.make_vec("CartPole-v1", 8, autoreset_mode="SameStep"), categorical_action_encoding=True)
    envs.set_seed(0)
    logits = TensorDictModule(MLP(4, 2, num_cells=[64]), ["observation"], ["logits"])
    actor = ProbabilisticActor(
        logits, ["logits"], distribution_class=torch.distributions.Categorical, return_log_prob=True
    )
    critic = ValueOperator(MLP(4, 1, num_cells=[64]))
    advantage = GAE(gamma=0.98, lmbda=0.9, value_network=critic)
    loss = ClipPPOLoss(actor, critic, normalize_advantage=True)
    optimiser = torch.optim.Adam(loss.parameters(), 3e-3)

    collector = Collector(envs, actor, frames_per_batch=1024, total_frames=int(sys.argv[1]) if sys.argv[1:] else 20_480)
    for batch in collector:
        with torch.no_grad():
            advantage(batch)
        for _ in range(10):
            parts = loss(batch.reshape(-1))
            optimiser.zero_grad()
            (parts["loss_objective"] + parts["loss_critic"]).backward()
            optimiser.step()
        print(f"mean return {1024 / max(1, batch['next', 'done'].sum().item()):.1f}")
    collector.shutdown()
