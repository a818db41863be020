import torch

from comparing import compare

torch.set_default_dtype(torch.float64)
torch.use_deterministic_algorithms(True)
torch.set_float32_matmul_precision("high")
torch.set_printoptions(precision=2)
torch.backends.cudnn.benchmark = True
torch.set_grad_enabled(False)


def fit(config):
    torch.backends.cudnn.deterministic = True
    output = torch.nn.Linear(1, 1)(torch.ones(1))
    cudnn = torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic
    modes = torch.are_deterministic_algorithms_enabled(), torch.get_float32_matmul_precision()
    return output.dtype, output.requires_grad, torch.ones(1) / 3, cudnn, modes


compare(fit)
