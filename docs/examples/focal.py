from torch.nn.functional import cross_entropy

from skewbench.methods import Method, Objective, Train


class FocalLoss(Objective):
    def __init__(self, context, gamma):
        super().__init__(context)
        self.gamma = gamma

    def forward(self, batch):
        losses = cross_entropy(batch.logits, batch.labels, reduction="none")
        return ((1 - (-losses).exp()).clamp_min(1e-6) ** self.gamma * losses).mean()


class Focal(Method):
    gamma: float = 2.0

    def stages(self):
        return [Train(lambda context: FocalLoss(context, self.gamma))]
