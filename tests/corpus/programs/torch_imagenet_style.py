import torch
import torch.backends.cudnn as cudnn
from torch import nn

from comparing import compare


@torch.jit.script
def swish(x):
    return x * torch.sigmoid(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 1)

    def forward(self, x):
        return swish(self.linear(x))


@torch.no_grad()
def validate(net):
    return net(torch.ones(1, 2))


def fit(config):
    cudnn.deterministic = True
    torch.manual_seed(1)
    net = Net()
    net(torch.ones(1, 2)).sum().backward()
    return net.linear.weight.grad, validate(net), cudnn.deterministic


compare(fit)
